"""Comparing rows of two arrays the way a log's writer would expect them to match."""

from collections.abc import Iterable

import numpy as np

from rollstore.episode import Bools, Values
from rollstore.logs.arrays import Array, any_in_row, slabs

# A break is a row whose next observation is not the next row's observation. Above this share of
# breaks, a log is not a sequence of steps with a few flags missing.
MOST_BREAKS = 0.1


def rows_differ(first: Values, second: Values) -> Bools:
    """For each row, whether two arrays differ at the narrower dtype. NaN equals NaN."""
    if first.dtype != second.dtype and first.dtype.kind == second.dtype.kind == "f":
        narrower = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
        with np.errstate(over="ignore"):
            first, second = first.astype(narrower), second.astype(narrower)
    unequal = first != second
    differ = any_in_row(unequal)
    if first.dtype.kind in "fc" and second.dtype.kind in "fc":
        both_nan = np.isnan(first[differ]) & np.isnan(second[differ])
        differ[differ] = any_in_row(unequal[differ] & ~both_nan)
    return differ


def mismatches(pairs: Iterable[tuple[Array, Array]], rows: int, shift: int) -> Bools:
    """For each row t, whether `a[t]` differs from `b[t + shift]` in any pair (a, b)."""
    differ = np.zeros(rows, bool)
    for first, second in pairs:
        for span in slabs(first, 0, rows - shift):
            ahead = second[span.start : span.stop + shift]  # Read first: it may contain `first`.
            differ[span] |= rows_differ(first[span], ahead[shift:])
    return differ
