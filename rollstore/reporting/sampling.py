"""Reading a field's values at a bounded cost, however many there are."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from rollstore.cameras.decoding import pixel_blocks
from rollstore.episode import Field, Ints, Kind, Values, ranges
from rollstore.storage.parts.part import Part
from rollstore.storage.parts.zarr_array import chunking
from rollstore.storage.selection import Selection

LARGEST_STEP = 32 << 20  # In bytes. A field with larger steps is not read.

_READ_BYTES = 32 << 20  # About this much of each field is decoded.
_FEWEST_CHUNKS = 8  # However large they are, so that a sample spans several places.
_VALUES = 2_000_000  # About this many values are kept in a sample.
_ENTRIES = 4096  # Of a wider step, this many entries are chosen at random.


class Sample(NamedTuple):
    values: Values  # (steps, entries)
    steps: int  # Of all the episodes that have the field.
    episodes: int


def affordable_chunks(field: Field) -> int:
    """How many chunks of a field the report may read."""
    if field.kind is Kind.TEXT:  # Its size is not known before it is read.
        return 2 * _FEWEST_CHUNKS
    return max(_READ_BYTES // (chunking(field)[0] * field.row_bytes), _FEWEST_CHUNKS)


def read_rows(part: Part, name: str, rows: Ints) -> Iterator[Values]:
    """Read these ascending rows of a field, a chunk at a time."""
    array = part.array(name)
    chunks = rows // array.layout.chunk_rows
    for some in np.split(rows, np.flatnonzero(np.diff(chunks)) + 1):
        yield from pixel_blocks(array.read(int(some[0]), int(some[-1]) + 1)[some - some[0]])


class FieldSampler:
    """Reads whole chunks from across a selection. Every step is equally likely to be taken."""

    def __init__(self, selection: Selection) -> None:
        self._snapshot = selection.snapshot
        self._names, indices = selection.parts
        offsets = selection.ints("offset")
        order = np.lexsort((offsets, indices))
        self._parts, self._offsets = indices[order], offsets[order]
        self._lengths = selection.lengths[order]

    def sample(self, name: str, field: Field) -> Sample:
        """Sample steps from the episodes that have this field with this type."""
        infos = [self._snapshot.parts[each] for each in self._names]
        part_has_field = np.array([info.signature.fields.get(name) == field for info in infos])
        has_field = part_has_field[self._parts]
        # Rows are numbered across the parts, each of which starts on a new chunk.
        chunk_rows = chunking(field)[0]
        sizes = np.array([-(-info.rows // chunk_rows) * chunk_rows for info in infos])
        bases = np.cumsum(sizes) - sizes
        starts, lengths = (bases[self._parts] + self._offsets)[has_field], self._lengths[has_field]
        stops, steps = starts + lengths, int(lengths.sum())

        rng, width = np.random.default_rng(0), prod(field.shape)
        first_chunks, last_chunks = starts // chunk_rows, (stops - 1) // chunk_rows
        used = np.unique(ranges(first_chunks, last_chunks - first_chunks + 1))
        count = min(len(used), affordable_chunks(field))
        chosen = used[(np.arange(count) * len(used) + rng.integers(len(used))) // count]
        share = _VALUES / (steps * count / len(used) * min(width, _ENTRIES))
        entries = np.sort(rng.choice(width, min(width, _ENTRIES), replace=False))

        found = []
        for low in (chosen * chunk_rows).tolist():
            inside = slice(stops.searchsorted(low, "right"), starts.searchsorted(low + chunk_rows))
            first = np.maximum(starts[inside], low)
            last = np.minimum(stops[inside], low + chunk_rows)
            rows = ranges(first, last - first)
            if len(rows := np.sort(rows[rng.random(len(rows)) < share])):
                part = int(bases.searchsorted(low, "right")) - 1
                read = read_rows(self._snapshot.part(self._names[part]), name, rows - bases[part])
                found += [each.reshape(len(each), width)[:, entries] for each in read]
        return Sample(np.concatenate(found), steps, len(lengths))
