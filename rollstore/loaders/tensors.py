"""Checking a torch device, and converting between arrays and tensors."""

from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from rollstore.errors import UsageError


def swap_arrays_and_tensors(value: Any) -> Any:
    """A copy of nested dicts and lists, in which arrays have become tensors, and tensors arrays."""
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    if isinstance(value, torch.Tensor):
        return value.numpy(force=True).copy()
    if isinstance(value, dict):
        return {key: swap_arrays_and_tensors(each) for key, each in value.items()}
    return [swap_arrays_and_tensors(each) for each in value] if isinstance(value, list) else value


def torch_dtype(dtype: DTypeLike) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


def usable_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise UsageError(
            f'The device {device!r} cannot be used: {cause}. Use device="cpu", or install a build '
            "of torch that supports it."
        ) from None
