"""Stored episodes in the form of a log's, so that a recipe and the checks treat both alike."""

import numpy as np
import pyarrow as pa

from rollstore.episode import FLAGS, Edge, Ints, Values, ranges
from rollstore.logs.arrays import Array, Computed, Spliced
from rollstore.logs.cutting.endings import Endings
from rollstore.logs.cutting.spans import Cut
from rollstore.logs.vocabulary import is_time_stamp
from rollstore.storage.catalog.tables import META
from rollstore.storage.parts.images import FrameRows, stored_rows
from rollstore.storage.parts.rows import PartRows
from rollstore.storage.snapshot import Snapshot
from rollstore.tasks.sources.stores import reading_store


def cuts_of(snapshot: Snapshot, rows: pa.Table) -> list[Cut]:
    """A cut for each signature among these catalog rows, in which a take's pieces are adjacent."""
    parts = rows["part"].combine_chunks().dictionary_encode()
    texts = [snapshot.parts[name].signature.text for name in parts.dictionary.to_pylist()]
    distinct, kinds = np.unique(texts, return_inverse=True)
    of_rows = kinds[parts.indices.to_numpy()]
    return [_cut(snapshot, rows.filter(of_rows == kind)) for kind in range(len(distinct))]


def _cut(snapshot: Snapshot, rows: pa.Table) -> Cut:
    arrays = _Arrays(snapshot, rows)
    signature, lengths = arrays.signature, arrays.lengths
    fields = {name: arrays.steps(name) for name in signature.fields}
    flags = {name: arrays.last_steps(fields.pop(name)) for name in FLAGS}

    # A cap may have retired some pieces of a take. Each run of the others is a take of its own.
    takes, offsets = rows["take"].to_numpy(), rows["take_offset"].to_numpy()
    opens = np.append(True, (np.diff(takes) != 0) | (np.diff(offsets) != lengths[:-1]))
    first_offsets = offsets[opens][np.cumsum(opens) - 1]
    return Cut(
        starts=arrays.starts,
        lengths=lengths,
        source_rows=rows["source_row"].to_numpy(),
        endings=Endings(rows["ending"].to_numpy().astype(str), **flags),
        edges=rows["take_edges"].to_numpy() | np.where(first_offsets, Edge.MAY_LACK_START, 0),
        skipped=offsets - first_offsets,
        meta={
            name.removeprefix(META): rows[name].to_pylist()
            for name in rows.column_names
            if name.startswith(META) and rows[name].null_count < len(rows)
        },
        fields=fields,
        following={name: arrays.following(name, fields[name]) for name in signature.finals},
        clock=next(filter(is_time_stamp, fields), None),
    )


@reading_store()
def _take(stored: PartRows | FrameRows, rows: Ints) -> Values:
    values = stored.take(rows)
    if isinstance(stored, FrameRows):  # Their bytes are read later, and may fail then.
        for clip in {frame.clip for frame in values}:
            clip.load = reading_store()(clip.load)
    return values


class _Arrays:
    """The served values of episodes that share a signature, end to end and read on demand."""

    def __init__(self, snapshot: Snapshot, rows: pa.Table) -> None:
        parts = rows["part"].combine_chunks().dictionary_encode()
        self._parts = list(map(snapshot.part, parts.dictionary.to_pylist()))
        self._rows, self._part_numbers = rows, parts.indices.to_numpy()
        self.signature = self._parts[0].info.signature
        self.lengths: Ints = rows["length"].to_numpy()
        self.starts: Ints = np.cumsum(self.lengths) - self.lengths
        self._stops = self.starts + self.lengths

    def steps(self, name: str) -> Array:
        stored, firsts = self._stored(name, final=False)

        def read(start: int, stop: int) -> Values:
            which = slice(self._stops.searchsorted(start, "right"), self.starts.searchsorted(stop))
            low, high = self.starts[which].clip(start), self._stops[which].clip(None, stop)
            return _take(stored, ranges(firsts[which] + low - self.starts[which], high - low))

        row_shape = () if isinstance(stored, FrameRows) else stored.field.shape
        return Computed((int(self._stops[-1]), *row_shape), stored.dtype, read)

    def following(self, name: str, steps: Array) -> Array:
        """A field one step later: its next row, or at an episode's end its final value."""
        finals, positions = self._stored(name, final=True)

        def read(start: int, stop: int) -> Values:
            later = steps[start + 1 : stop + 1]
            values = np.empty((stop - start, *steps.shape[1:]), steps.dtype)
            values[: len(later)] = later
            ending = slice(*self._stops.searchsorted([start, stop], "right"))
            values[self._stops[ending] - 1 - start] = _take(finals, positions[ending])
            return values

        return Computed(steps.shape, steps.dtype, read)

    def last_steps(self, steps: Array) -> Values:
        return Spliced(steps, self._stops - 1, np.ones_like(self._stops))[:]

    def _stored(self, name: str, final: bool) -> tuple[PartRows | FrameRows, Ints]:
        """A field's steps or final values across the parts, and each episode's first row there."""
        stored = stored_rows([part.array(name, final) for part in self._parts])
        within = self._rows["position" if final else "offset"].to_numpy()
        return stored, stored.firsts[self._part_numbers] + within
