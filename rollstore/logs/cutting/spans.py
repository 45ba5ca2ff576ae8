"""`Cut`: the episodes of a tape, as spans of its rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rollstore.episode import FLAGS, Episodes, Ints, Values
from rollstore.logs.arrays import Array, Spliced, allocate, row_bytes, slabs
from rollstore.logs.cutting.endings import Endings

# Episodes are read together up to about this size, to keep short ones cheap.
BLOCK_BYTES = 16 << 20
_MOST_BLOCKS_AT_ONCE = 4  # An array of more blocks than this is copied a slab at a time.


@dataclass(frozen=True)
class Cut:
    """Where each episode of a tape starts and stops. Its values stay in the source."""

    starts: Ints
    lengths: Ints
    source_rows: Ints  # Where each episode starts in the source, for reports.
    endings: Endings
    edges: Ints  # The `Edge` bits of each, or of the episode that it is a piece of.
    skipped: Ints  # For a piece that `cut.max_length` made: the episode's steps before it.
    meta: Mapping[str, list[Any]]
    fields: Mapping[str, Array]  # A row for each of the tape's.
    following: Mapping[str, Array]  # The same, one step later.
    clock: str | None  # The field that holds time stamps.

    def take(self, which: Ints) -> "Cut":
        """The cut with only the episodes at these positions."""
        return replace(
            self,
            starts=self.starts[which],
            lengths=self.lengths[which],
            source_rows=self.source_rows[which],
            endings=self.endings.take(which),
            edges=self.edges[which],
            skipped=self.skipped[which],
            meta={key: [values[i] for i in which] for key, values in self.meta.items()},
        )

    def blocks(self) -> Iterator[tuple[slice, Episodes]]:
        """Read the episodes, a few megabytes' worth at a time, or one long episode alone."""
        size = sum(map(row_bytes, self.fields.values()))
        opens = np.diff(self.starts * size // BLOCK_BYTES, prepend=-1) > 0
        firsts = np.flatnonzero(opens | (self.lengths * size > BLOCK_BYTES)).tolist()
        for first, stop in zip(firsts, [*firsts[1:], len(self.starts)], strict=False):
            yield slice(first, stop), self._read(slice(first, stop))

    def _read(self, which: slice) -> Episodes:
        starts, lengths = self.starts[which], self.lengths[which]
        data = {name: _load(Spliced(array, starts, lengths)) for name, array in self.fields.items()}
        for name in FLAGS:
            data[name] = np.zeros(lengths.sum(), bool)
            data[name][np.cumsum(lengths) - 1] = getattr(self.endings, name)[which]
        last = starts + lengths - 1
        one = np.ones_like(lengths)
        final = {
            name: _load(Spliced(array, last, one), data[name].dtype)
            for name, array in self.following.items()
        }
        return Episodes(lengths, data, final)


def _load(array: Array, dtype: np.dtype[Any] | None = None) -> Values:
    """An array's values, C-contiguous and in native byte order. They are copied only if need be."""
    dtype = array.dtype.newbyteorder("=") if dtype is None else dtype
    with np.errstate(over="ignore"):  # The check for infinities reports it.
        if row_bytes(array) * len(array) <= _MOST_BLOCKS_AT_ONCE * BLOCK_BYTES:
            return np.ascontiguousarray(array[:], dtype)
        copy = allocate(array.shape, dtype)  # A long episode, which may not fit in memory.
        for rows in slabs(array):
            copy[rows] = array[rows]
        return copy
