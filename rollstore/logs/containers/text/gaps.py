"""Blank cells and nulls among numbers, which become NaN."""

import numpy as np

from rollstore.logs.limits import Allowance
from rollstore.logs.tree import Tree


def without_gaps(rows: list[Tree], allowance: Allowance) -> Tree:
    """The rows as floats with NaN for each None, if the others are numbers of one shape."""
    present = np.array([row is not None for row in rows])
    if present.all() or not present.any():
        return rows
    try:
        known = np.array([row for row in rows if row is not None])
    except ValueError:
        return rows
    if known.dtype.kind not in "bif":
        return rows
    allowance.check_size(len(rows) * known[0].size * np.dtype(float).itemsize)
    filled = np.full((len(rows), *known.shape[1:]), np.nan)
    filled[present] = known
    return filled
