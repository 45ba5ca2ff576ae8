"""Saved state is NumPy arrays inside the package, and tensors outside it."""

from typing import Any

import numpy as np
import torch


def converted(value: Any) -> Any:
    """A copy of nested dicts and lists, in which arrays have become tensors, and tensors arrays."""
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    if isinstance(value, torch.Tensor):
        return value.numpy(force=True).copy()
    if isinstance(value, dict):
        return {key: converted(each) for key, each in value.items()}
    return [converted(each) for each in value] if isinstance(value, list) else value
