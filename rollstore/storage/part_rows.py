"""One array of many parts, read as if the parts lay end to end, straight from their shards."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from rollstore.episode import Ints, Values, ranges
from rollstore.parallel import in_shares
from rollstore.storage.part import Part

_BLOCK_BYTES = 16 << 20
_BLOCK_ROWS = 1 << 20


class PartRows:
    def __init__(self, parts: Sequence[Part], name: str) -> None:
        arrays = [part.arrays[name] for part in parts]
        self.field = arrays[0].field
        self._parts, self._name = parts, name
        sizes = np.array([array.rows for array in arrays])
        self.firsts: Ints = np.cumsum(sizes) - sizes
        """The first row of each part."""
        # All chunks are numbered in a row as well.
        counts = np.array([array.chunks for array in arrays])
        heights = np.array([array.chunk_rows for array in arrays])
        self._owners = np.repeat(np.arange(len(parts)), counts)
        self._numbers = ranges(np.zeros_like(counts), counts)
        self._heights = heights[self._owners]
        self._starts = self.firsts[self._owners] + self._numbers * self._heights
        self._tallest = int(heights.max())

    def take(self, rows: Ints) -> Values:
        """Each chunk that holds any of these rows is fetched, checked and decoded once."""
        out = np.empty((len(rows), *self.field.shape), self.field.dtype)
        runs = self._runs(rows)
        decoded = len({run[0] for run in runs}) * self._tallest * self.field.row_bytes
        in_shares(partial(self._copy, out), runs, decoded)
        return out

    def blocks(self, firsts: Ints, lengths: Ints) -> Iterator[Values]:
        """These spans of rows end to end, in pieces of bounded size."""
        size = min(max(_BLOCK_BYTES // self.field.row_bytes, 1), _BLOCK_ROWS)
        ends = np.cumsum(lengths)
        begins = ends - lengths
        for low in range(0, int(lengths.sum()), size):
            spans = slice(ends.searchsorted(low, "right"), begins.searchsorted(low + size))
            start, stop = np.maximum(begins[spans], low), np.minimum(ends[spans], low + size)
            yield self.take(ranges(firsts[spans] + start - begins[spans], stop - start))

    def _copy(self, out: Values, runs: Sequence[tuple[int, ...]]) -> None:
        scratch, held = np.empty((self._tallest, *self.field.shape), self.field.dtype), -1
        for chunk, height, low, at, size in runs:
            if chunk != held:
                if size == height:
                    self._decode(chunk, out[at : at + size])
                    continue
                self._decode(held := chunk, scratch[:height])
            out[at : at + size] = scratch[low : low + size]

    def _runs(self, rows: Ints) -> list[tuple[int, ...]]:
        """Consecutive rows within a chunk, sorted by chunk. Each run is given as its chunk, that
        chunk's height, its first row in the chunk, its place in `rows` and its length."""
        chunks = self._starts.searchsorted(rows, "right") - 1
        breaks = np.ones(len(rows) + 1, bool)
        breaks[1:-1] = (rows[1:] != rows[:-1] + 1) | (chunks[1:] != chunks[:-1])
        bounds = breaks.nonzero()[0]
        at, sizes = bounds[:-1], bounds[1:] - bounds[:-1]
        order = np.argsort(chunks[at], kind="stable")
        at, chunks = at[order], chunks[at[order]]
        columns = chunks, self._heights[chunks], rows[at] - self._starts[chunks], at, sizes[order]
        return list(zip(*(column.tolist() for column in columns), strict=True))

    def _decode(self, chunk: int, out: Values) -> None:
        self._parts[self._owners[chunk]].decode(self._name, int(self._numbers[chunk]), out)
