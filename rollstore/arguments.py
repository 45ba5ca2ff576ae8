"""Checking arguments where they are given, so that a mistake never surfaces in training."""

import math
import numbers
import operator
import os
from collections.abc import Sequence
from typing import Any

from rollstore.errors import UsageError, listing

PathLike = str | os.PathLike[str]


def whole_number(name: str, value: Any, least: int) -> int:
    try:
        if not isinstance(value, bool) and operator.index(value) >= least:
            return operator.index(value)
    except TypeError:
        pass
    raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def worker_count(workers: int | None) -> int:
    """How many batches run at once: by default one for each core, up to 4."""
    return min(os.cpu_count() or 1, 4) if workers is None else whole_number("workers", workers, 1)


def number(name: str, value: Any, least: float, most: float = math.inf) -> float:
    if isinstance(value, numbers.Real) and least <= float(value) <= most:
        return float(value)
    span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
    raise UsageError(f"{name} must be a number {span}, not {value!r}.")


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{name} must be one of {listing(choices)}, not {value!r}.")
    return value
