"""Reading a field's values at a bounded cost, however many there are."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from rollstore.episode import Field, Ints, Kind, Values, ranges
from rollstore.storage.parts.part import Part
from rollstore.storage.parts.zarr_array import chunking
from rollstore.storage.selection import Selection

LARGEST_STEP = 32 << 20  # In bytes. A field with larger steps is not read.

_READ_BYTES = 32 << 20
_FEWEST_CHUNKS = 8
_VALUES = 2_000_000
_ENTRIES = 4096


class Sample(NamedTuple):
    values: Values  # (steps, entries)
    steps: int  # Of all the episodes that have the field.
    episodes: int


def affordable_chunks(field: Field) -> int:
    if field.kind is Kind.TEXT:  # Its size is not known before it is read.
        return 2 * _FEWEST_CHUNKS
    return max(_READ_BYTES // (chunking(field)[0] * field.row_bytes), _FEWEST_CHUNKS)


def pieces(part: Part, name: str, rows: Ints) -> Iterator[Values]:
    """These ascending rows of a field, a chunk at a time."""
    array = part.array(name)
    chunks = rows // array.layout.chunk_rows
    for some in np.split(rows, np.flatnonzero(np.diff(chunks)) + 1):
        yield array.read(int(some[0]), int(some[-1]) + 1)[some - some[0]]


class FieldSampler:
    """Reads whole chunks from across a selection. Every step is equally likely to be taken."""

    def __init__(self, selection: Selection) -> None:
        self._snapshot = selection.snapshot
        self._names, owners = selection.parts
        offsets = selection.ints("offset")
        order = np.lexsort((offsets, owners))
        self._owners, self._offsets = owners[order], offsets[order]
        self._lengths = selection.lengths[order]

    def sample(self, name: str, field: Field) -> Sample:
        """From the episodes that have this field with this type."""
        infos = [self._snapshot.parts[part] for part in self._names]
        held = np.array([info.signature.fields.get(name) == field for info in infos])[self._owners]
        # Rows are numbered across the parts, each of which starts on a new chunk.
        height = chunking(field)[0]
        sizes = np.array([-(-info.rows // height) * height for info in infos])
        bases = np.cumsum(sizes) - sizes
        starts, lengths = (bases[self._owners] + self._offsets)[held], self._lengths[held]
        stops, steps = starts + lengths, int(lengths.sum())

        rng, width = np.random.default_rng(0), prod(field.shape)
        used = np.unique(ranges(starts // height, (stops - 1) // height - starts // height + 1))
        count = min(len(used), affordable_chunks(field))
        chosen = used[(np.arange(count) * len(used) + rng.integers(len(used))) // count]
        share = _VALUES / (steps * count / len(used) * min(width, _ENTRIES))
        entries = np.sort(rng.choice(width, min(width, _ENTRIES), replace=False))

        found = []
        for low in (chosen * height).tolist():
            inside = slice(stops.searchsorted(low, "right"), starts.searchsorted(low + height))
            first, last = np.maximum(starts[inside], low), np.minimum(stops[inside], low + height)
            rows = ranges(first, last - first)
            if len(rows := np.sort(rows[rng.random(len(rows)) < share])):
                owner = int(bases.searchsorted(low, "right")) - 1
                read = pieces(self._snapshot.part(self._names[owner]), name, rows - bases[owner])
                found += [each.reshape(len(each), width)[:, entries] for each in read]
        return Sample(np.concatenate(found), steps, len(lengths))
