"""`ExportContents`: the steps of a selection as columns, with the episodes end to end."""

from functools import cached_property

import numpy as np

from rollstore.episode import Ints, Values
from rollstore.errors import listing
from rollstore.exporting.column import ExportColumn
from rollstore.storage.selection import Selection

_IDS_SHOWN = 5  # In a message about episodes that lack a final value.


class ExportContents:
    """What a format has to write: the fields and finals that every selected episode has.

    A format adds to `warnings` whatever it cannot carry.
    """

    def __init__(self, selection: Selection) -> None:
        self.selection, self.fields = selection, selection.fields
        self.ends: Ints = np.cumsum(selection.lengths)
        self.episodes, self.steps = len(self.ends), int(self.ends[-1])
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
        shown = ", ".join(map(str, ids[:_IDS_SHOWN]))
        if len(ids) > _IDS_SHOWN:
            shown += ", ..."
        return f"they are missing in {len(ids):,} of {self.episodes:,} episodes (ids {shown})."

    def column(self, name: str) -> ExportColumn:
        rows, firsts = self.selection.rows(name)
        shifts = firsts - (self.ends - self.selection.lengths)  # From the export's rows to these.

        def read(start: int, stop: int) -> Values:
            steps = np.arange(start, stop)
            return rows.take(steps + shifts[self.ends.searchsorted(steps, "right")])

        return ExportColumn(self.fields[name], self.steps, read)

    def following(self, name: str) -> ExportColumn:
        """A field one step later. It must be one of `finals`."""
        column = self.column(name)
        final_rows, positions = self.selection.rows(name, final=True)

        def read(start: int, stop: int) -> Values:
            values = column.read(start + 1, min(stop + 1, self.steps))
            if stop == self.steps:
                values = np.concatenate([values, column.read(start, start + 1)])
            ended = slice(*self.ends.searchsorted([start, stop], "right"))
            values[self.ends[ended] - 1 - start] = final_rows.take(positions[ended])
            return values

        return ExportColumn(column.field, self.steps, read)

    def with_finals(self, name: str) -> ExportColumn:
        """A field with T+1 rows for each episode. It must be one of `finals`."""
        column = self.column(name)
        final_rows, positions = self.selection.rows(name, final=True)

        def read(start: int, stop: int) -> Values:
            low, high = self._final_rows.searchsorted([start, stop]).tolist()
            values = column.read(start - low, stop - high)
            finals = final_rows.take(positions[low:high])
            return np.insert(values, self.ends[low:high] - (start - low), finals, axis=0)

        return ExportColumn(column.field, self.steps + self.episodes, read)

    @cached_property
    def _final_rows(self) -> Ints:
        return self.ends + np.arange(self.episodes)
