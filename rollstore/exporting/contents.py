"""`ExportContents`: the steps of a selection as columns, with the episodes end to end."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from rollstore.episode import Camera, Ints, Values, ranges
from rollstore.errors import listing
from rollstore.exporting.cameras import FileRows, PixelStream
from rollstore.exporting.column import ExportColumn
from rollstore.storage.parts.images import PixelRows, stored_rows
from rollstore.storage.parts.rows import PartRows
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
        self.as_files: set[str] = set()  # The cameras whose columns give their files, not pixels.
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
        rows, firsts = self._rows(name, final=False)
        shifts = firsts - (self.ends - self.selection.lengths)  # From the export's rows to these.

        def read(start: int, stop: int) -> Values:
            steps = np.arange(start, stop)
            return rows.take(steps + shifts[self.ends.searchsorted(steps, "right")])

        if isinstance(rows, PixelRows):
            stream = PixelStream(rows.blocks(firsts, self.selection.lengths), read)
            return ExportColumn(self.fields[name], self.steps, stream.read)
        return ExportColumn(self.fields[name], self.steps, read, name in self.as_files)

    def following(self, name: str) -> ExportColumn:
        """A field one step later. It must be one of `finals`."""
        column = self.column(name)
        final_rows, positions = self._rows(name, final=True)

        def read(start: int, stop: int) -> Values:
            values = column.read(start + 1, min(stop + 1, self.steps))
            if stop == self.steps:
                values = np.concatenate([values, np.empty((1, *values.shape[1:]), values.dtype)])
            ended = slice(*self.ends.searchsorted([start, stop], "right"))
            values[self.ends[ended] - 1 - start] = final_rows.take(positions[ended])
            return values

        return replace(column, read=read)

    def with_finals(self, name: str) -> ExportColumn:
        """A field with T+1 rows for each episode. It must be one of `finals`."""
        column = self.column(name)
        final_rows, positions = self._rows(name, final=True)

        def read(start: int, stop: int) -> Values:
            low, high = self._final_rows.searchsorted([start, stop]).tolist()
            values = column.read(start - low, stop - high)
            finals = final_rows.take(positions[low:high])
            return np.insert(values, self.ends[low:high] - (start - low), finals, axis=0)

        return replace(column, rows=self.steps + self.episodes, read=read)

    def holds_files(self, name: str, test: Callable[[bytes], bool]) -> bool:
        """Whether every frame of a field is stored as a file that passes the test."""
        fields = [signature.fields[name] for signature in self.selection.signatures]
        if not all(isinstance(field, Camera) and not field.bgr for field in fields):
            return False
        for final in (False, True) if name in self.finals else (False,):
            rows, firsts = self._file_rows(name, final)
            wanted = firsts if final else ranges(firsts, self.selection.lengths)
            if not all(map(test, rows.each(wanted))):
                return False
        return True

    def _rows(self, name: str, final: bool) -> tuple[PartRows | PixelRows | FileRows, Ints]:
        return (self._file_rows if name in self.as_files else self.selection.rows)(name, final)

    def _file_rows(self, name: str, final: bool) -> tuple[FileRows, Ints]:
        frames = stored_rows(self.selection.arrays(name, final))
        return FileRows(frames.take), self.selection.firsts(name, final, frames.firsts)

    @cached_property
    def _final_rows(self) -> Ints:
        return self.ends + np.arange(self.episodes)
