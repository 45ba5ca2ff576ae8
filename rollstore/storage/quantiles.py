"""Exact quantiles of more rows than fit in memory.

Values become unsigned integers of the same order. Each pass over the rows counts one byte of them,
most significant first, and so fixes that byte of every wanted value. Images take one pass.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rollstore.episode import Floats, Ints, Values

# Gives all rows as blocks of shape (rows, columns), each time that it is called.
Blocks = Callable[[], Iterator[Values]]

# This bounds memory. A wider field is measured a span of columns at a time.
_MOST_COUNTERS = 1 << 24


def exact_quantiles(
    blocks: Blocks, dtype: np.dtype, rows: int, columns: int, levels: Sequence[float]
) -> Floats:
    """The quantiles of each column, as (levels, columns), interpolated as `np.quantile` does."""
    places = np.asarray(levels, np.float64) * (rows - 1)
    neighbours = np.array([np.floor(places), np.ceil(places)], np.int64)
    ranks, which = np.unique(neighbours, return_inverse=True)
    width = max(_MOST_COUNTERS // (256 * len(ranks)), 1)
    spans = [slice(first, min(first + width, columns)) for first in range(0, columns, width)]
    found = np.concatenate([_values_at_ranks(blocks, dtype, span, ranks) for span in spans], axis=1)
    below, above = found.astype(np.float64)[which.reshape(2, -1)]
    between = below + (above - below) * (places % 1)[:, None]
    return np.asarray(np.where(below == above, below, between))


def _values_at_ranks(blocks: Blocks, dtype: np.dtype, span: slice, ranks: Ints) -> Values:
    """The values that sorting each column would put at these ranks, as (ranks, columns)."""
    columns = span.stop - span.start
    column_offsets = 256 * np.arange(columns)  # Each column has a counter for each value of a byte.
    known = np.zeros((len(ranks), columns), f"u{dtype.itemsize}")  # The bytes fixed so far.
    remaining = np.repeat(ranks[:, None], columns, axis=1)
    for shift in range(8 * dtype.itemsize - 8, -1, -8):
        first = shift == 8 * dtype.itemsize - 8
        counts = np.zeros((1 if first else len(ranks), 256 * columns), np.int64)
        for block in blocks():
            keys = _to_keys(block[:, span]) >> shift
            if first:
                counts += np.bincount(
                    (keys.astype(np.int64) + column_offsets).ravel(), minlength=counts.size
                )
                continue
            higher = keys >> 8
            for count, prefix in zip(counts, known, strict=True):
                at = np.flatnonzero(higher == prefix)
                digits = (keys.ravel()[at] & 255).astype(np.int64)
                count += np.bincount(digits + column_offsets[at % columns], minlength=count.size)
        totals = counts.reshape(-1, columns, 256).cumsum(axis=2)
        below_rank = totals <= remaining[..., None]
        remaining -= np.where(below_rank, totals, 0).max(axis=2)
        known = (known << 8) | below_rank.sum(axis=2).astype(known.dtype)
    return _from_keys(known, dtype)


def _to_keys(values: Values) -> Values:
    """Unsigned integers that sort in the same order as the values."""
    keys = np.ascontiguousarray(values).view(f"u{values.itemsize}")
    sign = 1 << (8 * values.itemsize - 1)
    if values.dtype.kind == "f":
        return np.where(keys & sign, ~keys, keys | sign)
    return keys ^ sign if values.dtype.kind == "i" else keys


def _from_keys(keys: Values, dtype: np.dtype) -> Values:
    """The inverse of `_to_keys`."""
    sign = 1 << (8 * dtype.itemsize - 1)
    if dtype.kind == "f":
        return np.where(keys & sign, keys ^ sign, ~keys).view(dtype)
    return (keys ^ sign if dtype.kind == "i" else keys).view(dtype)
