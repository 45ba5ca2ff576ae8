"""Reading the stored steps of takes, to hash and compare them."""

from collections.abc import Callable
from functools import lru_cache
from itertools import product

import numpy as np

from rollstore.episode import FLAGS, Ints, Signature, Values, groups_of
from rollstore.storage.catalog.take_hashes import Hashes, recorded_fields, span_hashes
from rollstore.storage.parts.blocks import BLOCK_BYTES
from rollstore.storage.parts.images import stored_rows
from rollstore.storage.parts.part import Part
from rollstore.storage.parts.stored_array import StoredArray
from rollstore.storage.recordings.takes import Take, TakeTable

_CHUNKS_KEPT = 32  # Short episodes share a chunk, which should be decoded only once for them all.


class StepReader:
    """Reads takes from their parts, which need not be committed yet."""

    def __init__(self, part_of: Callable[[str], Part]) -> None:
        self._part_of = part_of
        self._chunk = lru_cache(_CHUNKS_KEPT)(_read_chunk)

    def signature(self, take: Take) -> Signature:
        return self._part_of(next(take.spans(0, take.length)).place.part).info.signature

    def values(self, take: Take, name: str, start: int, stop: int) -> Values:
        """A field at these steps."""
        blocks = []
        for span in take.spans(start, stop):
            array = self._part_of(span.place.part).array(name)
            blocks.append(self._rows(array, span.place.offset + span.skipped, span.length))
        return np.concatenate(blocks)

    def value_after(self, take: Take, name: str, steps: int) -> Values | None:
        """One row: a field after this many steps. None if that is a final value that is unknown."""
        if steps < take.length and any(take.spans(steps, steps + 1)):
            return self.values(take, name, steps, steps + 1)
        place = next(take.spans(steps - 1, steps)).place
        part = self._part_of(place.part)
        if name not in part.info.signature.finals:
            return None
        return self._rows(part.array(name, final=True), place.position, 1)

    def differing(self, one: Take, other: Take, shift: int) -> set[str]:
        """The fields of both takes that disagree, if `other` begins at step `shift` of `one`.

        The flags are left out, because what a log says of an ending changes as it grows. So are
        the steps whose values have left the store.
        """
        ours, theirs = self.signature(one).fields, self.signature(other).fields
        shared = [
            range(max(a.start, b.start + shift), min(a.stop, b.stop + shift))
            for a, b in product(one.readable_runs(), other.readable_runs())
        ]
        return {
            name
            for name in (ours.keys() & theirs.keys()).difference(FLAGS)
            if ours[name] != theirs[name]
            or not all(self._agree(one, other, shift, name, steps) for steps in shared if steps)
        }

    def step_hashes(self, table: TakeTable, takes: Ints, steps: Ints) -> Hashes:
        """The hash of step `steps[i]` of take `takes[i]`, for each i."""
        numbers = table.starts[takes] + steps
        rows = table.piece_stops.searchsorted(numbers, "right")
        pieces = table.rows.select(["part", "offset", "length"]).take(rows)
        piece_starts = table.piece_stops[rows] - pieces["length"].to_numpy()
        in_part = pieces["offset"].to_numpy() + numbers - piece_starts
        parts = pieces["part"].combine_chunks().dictionary_encode()
        order = np.argsort(parts.indices.to_numpy(), kind="stable")
        by_part = np.split(order, np.cumsum(np.bincount(parts.indices.to_numpy())))
        hashes = np.zeros(len(takes), np.uint64)
        for name, which in zip(parts.dictionary.to_pylist(), by_part, strict=False):
            hashes[which] = _hash_rows(self._part_of(name), in_part[which])
        return hashes

    def _agree(self, one: Take, other: Take, shift: int, name: str, steps: range) -> bool:
        start, stop = steps.start, steps.stop
        size = max(BLOCK_BYTES // self.signature(one).fields[name].row_bytes, 1)
        for low in range(start, stop, size):
            high = min(low + size, stop)
            theirs = self.values(other, name, low - shift, high - shift)
            if not _identical(self.values(one, name, low, high), theirs):
                return False
        ours_after = self.value_after(one, name, stop)
        theirs_after = self.value_after(other, name, stop - shift)
        return ours_after is None or theirs_after is None or _identical(ours_after, theirs_after)

    def _rows(self, array: StoredArray, start: int, count: int) -> Values:
        chunk, first = divmod(start, array.layout.chunk_rows)
        if first + count > array.layout.chunk_rows:
            return array.read(start, start + count)
        return self._chunk(array, chunk)[first : first + count]


def _read_chunk(array: StoredArray, chunk: int) -> Values:
    start = chunk * array.layout.chunk_rows
    return array.read(start, min(start + array.layout.chunk_rows, array.layout.rows))


def _hash_rows(part: Part, rows: Ints) -> Hashes:
    fields, hashes = part.info.signature.fields, np.zeros(len(rows), np.uint64)
    for name in recorded_fields(fields):
        stored = stored_rows([part.array(name)])
        for block in groups_of(np.full(len(rows), fields[name].row_bytes), BLOCK_BYTES):
            values = stored.take(rows[block])
            hashes[block] += span_hashes(name, fields[name], values, np.arange(len(values) + 1))
    return hashes


def _identical(first: Values, second: Values) -> bool:
    """Numbers are compared by their bits, so that a NaN equals itself."""
    if first.dtype.hasobject:
        return bool(first.tolist() == second.tolist())
    return first.tobytes() == second.tobytes()
