"""One array of many parts, read as if the parts lay end to end, straight from their shards."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rollstore.episode import Ints, Values, ranges
from rollstore.parallel import in_shares
from rollstore.storage.parts.codecs import codec_of
from rollstore.storage.parts.stored_array import StoredArray

_BLOCK_BYTES = 16 << 20  # The most that is fetched or decoded at once, which bounds memory.
_BLOCK_ROWS = 1 << 20  # For small rows, whose indices take more memory than their values.


class _Run(NamedTuple):
    """Consecutive rows within one chunk."""

    chunk: int
    chunk_rows: int  # The rows that the chunk has.
    first: int  # In the chunk.
    target: int  # Where they go in the result.
    length: int


class PartRows:
    """One field's arrays in several parts, with their rows numbered as one sequence."""

    def __init__(self, arrays: Sequence[StoredArray]) -> None:
        layouts = [array.layout for array in arrays]
        self.field = layouts[0].field
        self.dtype = self.field.numpy_dtype
        self._arrays, self._codec = arrays, codec_of(self.field)
        sizes = np.array([layout.rows for layout in layouts])
        self.firsts: Ints = np.cumsum(sizes) - sizes
        """The first row of each part."""
        # The chunks of all parts are numbered as one sequence too. The arrays below have an entry
        # for each: its part, its number in that part, its rows, and its first row.
        counts = np.array([layout.chunks for layout in layouts])
        chunk_rows = np.array([layout.chunk_rows for layout in layouts])
        self._chunk_parts = np.repeat(np.arange(len(arrays)), counts)
        self._chunk_numbers = ranges(np.zeros_like(counts), counts)
        self._chunk_rows = chunk_rows[self._chunk_parts]
        self._chunk_firsts = self.firsts[self._chunk_parts] + self._chunk_numbers * self._chunk_rows
        self._most_chunk_rows = int(chunk_rows.max())

    def take(self, rows: Ints) -> Values:
        """Read these rows. Each chunk that holds any is fetched, checked and decoded once."""
        out = self._empty(len(rows))
        runs: list[_Run] = []
        frames: dict[int, bytes] = {}
        held = 0  # Bytes of compressed frames that wait to be decoded.
        for chunks, their_runs in self._adjacent_chunks(rows):
            array = self._arrays[self._chunk_parts[chunks[0]]]
            first = int(self._chunk_numbers[chunks[0]])
            fetched = list(array.frames(range(first, first + len(chunks))))
            frames.update(zip(chunks, fetched, strict=True))
            runs += their_runs
            held += sum(map(len, fetched))
            if held >= _BLOCK_BYTES:
                self._decode(out, frames, runs)
                runs, frames, held = [], {}, 0
        self._decode(out, frames, runs)
        return out

    def blocks(self, firsts: Ints, lengths: Ints) -> Iterator[Values]:
        """Read these spans of rows end to end, in blocks of bounded size."""
        size = min(max(_BLOCK_BYTES // self.field.row_bytes, 1), _BLOCK_ROWS)
        ends = np.cumsum(lengths)
        begins = ends - lengths
        for low in range(0, int(lengths.sum()), size):
            spans = slice(ends.searchsorted(low, "right"), begins.searchsorted(low + size))
            start, stop = np.maximum(begins[spans], low), np.minimum(ends[spans], low + size)
            yield self.take(ranges(firsts[spans] + start - begins[spans], stop - start))

    def _empty(self, rows: int) -> Values:
        return np.empty((rows, *self.field.shape), self.field.numpy_dtype)

    def _decode(self, out: Values, frames: dict[int, bytes], runs: Sequence[_Run]) -> None:
        """Decode fetched frames into `out`, on several threads.

        The threads do not fetch, because they would then queue for the interpreter's lock.
        """

        def decode(share: Sequence[_Run]) -> None:
            scratch, in_scratch = self._empty(self._most_chunk_rows), None
            for chunk, chunk_rows, first, target, length in share:
                if chunk != in_scratch:
                    if length == chunk_rows:
                        self._codec.decode(frames[chunk], out[target : target + length])
                        continue
                    self._codec.decode(frames[chunk], scratch[:chunk_rows])
                    in_scratch = chunk
                out[target : target + length] = scratch[first : first + length]

        in_shares(decode, runs, len(frames) * self._most_chunk_rows * self.field.row_bytes)

    def _adjacent_chunks(self, rows: Ints) -> Iterator[tuple[range, list[_Run]]]:
        """Group the runs by adjacent chunks of one part, which one read can fetch."""
        most = max(_BLOCK_BYTES // (self._most_chunk_rows * self.field.row_bytes), 1)
        runs: list[_Run] = []
        chunks = range(0)
        for run in self._runs(rows):
            chunk = run.chunk
            if chunk not in chunks:
                # Number 0 starts a part, so it cannot share a read with the chunk before it.
                if chunk == chunks.stop and self._chunk_numbers[chunk] and 0 < len(chunks) < most:
                    chunks = range(chunks.start, chunk + 1)
                else:
                    if runs:
                        yield chunks, runs
                    chunks, runs = range(chunk, chunk + 1), []
            runs.append(run)
        if runs:
            yield chunks, runs

    def _runs(self, rows: Ints) -> Iterator[_Run]:
        """These rows as runs, sorted by chunk."""
        chunks = self._chunk_firsts.searchsorted(rows, "right") - 1
        breaks = np.ones(len(rows) + 1, bool)
        breaks[1:-1] = (rows[1:] != rows[:-1] + 1) | (chunks[1:] != chunks[:-1])
        bounds = breaks.nonzero()[0]
        targets, lengths = bounds[:-1], np.diff(bounds)
        order = np.argsort(chunks[targets], kind="stable")
        targets, lengths = targets[order], lengths[order]
        chunks = chunks[targets]
        firsts = rows[targets] - self._chunk_firsts[chunks]
        columns = chunks, self._chunk_rows[chunks], firsts, targets, lengths
        return map(_Run, *(column.tolist() for column in columns))
