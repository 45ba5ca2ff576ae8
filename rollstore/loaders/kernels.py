"""Small loops that NumPy cannot make fast."""

from typing import Any

import numba
import numpy as np

from rollstore.episode import Bools, Ints
from rollstore.loaders.compiling import compiled, copy, copy_ahead, pieces_ahead


@compiled
def copy_runs(
    values: Any,
    row_bytes: int,
    firsts: Any,
    episode: Any,
    start: Any,
    lengths: Any,
    width: int,
    edge: bool,
    out: Any,
) -> None:
    """Copy `width` consecutive rows, of `row_bytes` each, into `out` for each segment.

    Only rows of the segment's own episode are read. Padding is zeros, or with `edge` the nearest
    real row.
    """
    source = numba.int64(values.ctypes.data)
    target = numba.int64(out.ctypes.data)
    size = width * row_bytes
    ahead = pieces_ahead(size)
    for i in range(len(episode)):
        first, here = firsts[episode[i]], i * size
        if first < 0 or (first + lengths[i]) * row_bytes > len(values):
            raise IndexError("An episode lies outside its array.")
        low = min(max(-start[i], 0), width)
        high = max(min(lengths[i] - start[i], width), low)
        if high - low == width:
            j = min(i + ahead, len(episode) - 1)  # A hint never faults, wherever it points.
            later = source + (firsts[episode[j]] + start[j]) * row_bytes
            copy_ahead(target + here, source + (first + start[i]) * row_bytes, size, later)
            continue
        real = source + (first + start[i] + low) * row_bytes
        copy(target + here + low * row_bytes, real, (high - low) * row_bytes)
        if not edge:
            out[here : here + low * row_bytes] = 0
            out[here + high * row_bytes : here + size] = 0
            continue
        for step in range(low):
            copy(target + here + step * row_bytes, source + first * row_bytes, row_bytes)
        for step in range(high, width):
            copy(
                target + here + step * row_bytes,
                source + (first + lengths[i] - 1) * row_bytes,
                row_bytes,
            )


@compiled
def mask_runs(start: Any, lengths: Any, out: Any) -> None:
    """Set `out[segment, step]` to whether that step lies inside the segment's episode."""
    for i in range(len(start)):
        low, high = -start[i], lengths[i] - start[i]
        for step in range(out.shape[1]):
            out[i, step] = (step >= low) & (step < high)


@compiled
def bisect(ascending: Any, targets: Any, out: Any) -> None:
    """Run many binary searches in step, with no branch for the processor to guess wrong."""
    out[:], size = 0, len(ascending)
    while size > 1:
        half = size // 2
        for i in range(len(targets)):
            # Multiplied, because an `if` here would be mispredicted half of the time.
            out[i] += half * (ascending[out[i] + half] <= targets[i])
        size -= half


def find(ascending: Ints, targets: Ints) -> tuple[Ints, Bools]:
    """The position of each target in a sorted array, and whether it is there at all."""
    if not len(ascending):
        return np.zeros_like(targets), np.zeros(targets.shape, bool)
    positions = last_up_to(ascending, targets)
    return positions, ascending[positions] == targets


def last_up_to(ascending: Ints, targets: Ints) -> Ints:
    """For each target, the last position in a sorted array that holds no more, or else 0."""
    positions = np.empty(len(targets), np.int64)
    bisect(np.ascontiguousarray(ascending), np.ascontiguousarray(targets), positions)
    return positions
