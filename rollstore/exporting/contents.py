"""`ExportContents`: the steps of a selection as columns, with the episodes end to end."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from rollstore.episode import TEXT, Ints, Values
from rollstore.errors import listing
from rollstore.exporting.column import ExportColumn
from rollstore.storage.parts.part import Part
from rollstore.storage.parts.rows import PartRows
from rollstore.storage.selection import Selection


class ExportContents:
    """`fields` and `finals` are those that every episode has. A format adds to `warnings`."""

    def __init__(self, selection: Selection) -> None:
        self.selection, self.fields = selection, selection.fields
        self.ends: Ints = np.cumsum(selection.lengths)
        self.episodes, self.steps = len(self.ends), int(self.ends[-1])
        self._parts = [selection.snapshot.part(name) for name in selection.parts[0]]
        signatures = selection.signatures
        self.finals = [name for name in self.fields if all(name in s.finals for s in signatures)]
        self.warnings: list[str] = []
        if uneven := {name for s in signatures for name in s.fields} - self.fields.keys():
            self.warnings.append(
                f"Left out fields that only some episodes have, or that differ in type: "
                f"{listing(sorted(uneven))}. To keep them, export such episodes on their own."
            )
        for name in sorted({name for s in signatures for name in s.finals} - {*self.finals}):
            if name in self.fields:
                self.warnings.append(f"Left out the final values of '{name}': {self.lacking(name)}")

    def lacking(self, name: str) -> str:
        """Which episodes have no final value of a field, in words."""
        ids = self.selection.ids[~self.selection.has_final(name)]
        shown = ", ".join(map(str, ids[:5])) + ", ..." * (len(ids) > 5)
        return f"they are missing in {len(ids):,} of {self.episodes:,} episodes (ids {shown})."

    def column(self, name: str) -> ExportColumn:
        take = self._taker(f"data/{name}")

        def read(start: int, stop: int) -> Values:
            steps = np.arange(start, stop)
            return take(steps + self._shifts[self.ends.searchsorted(steps, "right")])

        return ExportColumn(self.fields[name], self.steps, read)

    def following(self, name: str) -> ExportColumn:
        """A field one step later. It must be one of `finals`."""
        column, take_finals = self.column(name), self._taker(f"final/{name}")

        def read(start: int, stop: int) -> Values:
            values = column.read(start + 1, min(stop + 1, self.steps))
            if stop == self.steps:
                values = np.concatenate([values, column.read(start, start + 1)])
            ended = slice(*self.ends.searchsorted([start, stop], "right"))
            values[self.ends[ended] - 1 - start] = take_finals(self._positions[ended])
            return values

        return ExportColumn(column.field, self.steps, read)

    def with_finals(self, name: str) -> ExportColumn:
        """A field with T+1 rows for each episode. It must be one of `finals`."""
        column, take_finals = self.column(name), self._taker(f"final/{name}")

        def read(start: int, stop: int) -> Values:
            low, high = self._final_rows.searchsorted([start, stop]).tolist()
            values = column.read(start - low, stop - high)
            finals = take_finals(self._positions[low:high])
            return np.insert(values, self.ends[low:high] - (start - low), finals, axis=0)

        return ExportColumn(column.field, self.steps + self.episodes, read)

    @cached_property
    def _shifts(self) -> Ints:
        """For each episode, from a step's row in the export to its row in the parts."""
        stored = self._bases([part.info.rows for part in self._parts])
        return stored + self.selection.ints("offset") - (self.ends - self.selection.lengths)

    @cached_property
    def _positions(self) -> Ints:
        stored = self._bases([part.info.episodes for part in self._parts])
        return stored + self.selection.ints("position")

    @cached_property
    def _final_rows(self) -> Ints:
        return self.ends + np.arange(self.episodes)

    def _bases(self, sizes: list[int]) -> Ints:
        return np.asarray((np.cumsum(sizes) - sizes)[self.selection.parts[1]])

    def _taker(self, array: str) -> Callable[[Ints], Values]:
        if self._parts[0].arrays[array].field.dtype != TEXT:
            return PartRows(self._parts, array).take
        sizes = [part.arrays[array].rows for part in self._parts]
        return partial(_take_text, self._parts, np.cumsum(sizes) - sizes, array)


def _take_text(parts: list[Part], firsts: Ints, array: str, rows: Ints) -> Values:
    """As `PartRows.take`, which decodes only numbers."""
    out = np.empty((len(rows), *parts[0].arrays[array].field.shape), object)
    owners = firsts.searchsorted(rows, "right") - 1
    for owner in np.unique(owners).tolist():
        part, places = parts[owner], np.flatnonzero(owners == owner)
        wanted = rows[places] - firsts[owner]
        chunks = wanted // part.arrays[array].chunk_rows
        for chunk in np.unique(chunks):
            some = wanted[within := chunks == chunk]
            low, high = int(some.min()), int(some.max()) + 1
            out[places[within]] = part.read(array, low, high)[some - low]
    return out
