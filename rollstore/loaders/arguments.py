"""Checking a loader's arguments when it is built, so that a mistake never surfaces in training."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from rollstore.errors import UsageError, listing


def whole_number(name: str, value: Any, least: int) -> int:
    try:
        if not isinstance(value, bool) and operator.index(value) >= least:
            return operator.index(value)
    except TypeError:
        pass
    raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{name} must be one of {listing(choices)}, not {value!r}.")
    return value


def usable_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise UsageError(
            f'The device {device!r} cannot be used: {cause}. Use device="cpu", or install a build '
            "of torch that supports it."
        ) from None
