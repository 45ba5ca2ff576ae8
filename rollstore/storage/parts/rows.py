"""One array of many parts, read as if the parts lay end to end, straight from their shards."""

from collections.abc import Iterator, Sequence

import numpy as np

from rollstore.episode import Ints, Values, ranges
from rollstore.parallel import in_shares
from rollstore.storage.parts.part import Part
from rollstore.storage.parts.zarr_array import decode_into

_BLOCK_BYTES = 16 << 20
_BLOCK_ROWS = 1 << 20

_Run = tuple[int, ...]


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
        runs: list[_Run] = []
        frames: dict[int, bytes] = {}
        held = 0
        for chunks, some in self._stretches(rows):
            part, first = self._parts[self._owners[chunks[0]]], int(self._numbers[chunks[0]])
            fetched = list(part.frames(self._name, range(first, first + len(chunks))))
            frames.update(zip(chunks, fetched, strict=True))
            runs += some
            held += sum(map(len, fetched))
            if held >= _BLOCK_BYTES:
                self._decode(out, frames, runs)
                runs, frames, held = [], {}, 0
        self._decode(out, frames, runs)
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

    def _decode(self, out: Values, frames: dict[int, bytes], runs: Sequence[_Run]) -> None:
        """The threads only decode. If they fetched too, they would queue for the interpreter."""

        def decode(share: Sequence[_Run]) -> None:
            scratch, held = np.empty((self._tallest, *self.field.shape), self.field.dtype), -1
            for chunk, height, low, at, size in share:
                if chunk != held:
                    if size == height:
                        decode_into(frames[chunk], out[at : at + size])
                        continue
                    decode_into(frames[held := chunk], scratch[:height])
                out[at : at + size] = scratch[low : low + size]

        in_shares(decode, runs, len(frames) * self._tallest * self.field.row_bytes)

    def _stretches(self, rows: Ints) -> Iterator[tuple[range, list[_Run]]]:
        """Chunks that follow each other in one part, and so take one read, with their runs."""
        most = max(_BLOCK_BYTES // (self._tallest * self.field.row_bytes), 1)
        runs: list[_Run] = []
        chunks = range(0)
        for run in self._runs(rows):
            chunk = run[0]
            if chunk not in chunks:
                if chunk == chunks.stop and self._numbers[chunk] and 0 < len(chunks) < most:
                    chunks = range(chunks.start, chunk + 1)
                else:
                    if runs:
                        yield chunks, runs
                    chunks, runs = range(chunk, chunk + 1), []
            runs.append(run)
        if runs:
            yield chunks, runs

    def _runs(self, rows: Ints) -> list[_Run]:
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
