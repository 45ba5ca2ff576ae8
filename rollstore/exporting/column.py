"""`ExportColumn`: an array that is never in memory as a whole."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rollstore.episode import Field, Kind, Values
from rollstore.progress import meter

BLOCK_BYTES = 16 << 20
_BLOCK_ROWS = 1 << 18  # Finding a row takes more memory than a small one holds.
_TEXT_SAMPLES = 16
_TEXT_OVERHEAD = 256


@dataclass(frozen=True)
class ExportColumn:
    field: Field
    rows: int
    read: Callable[[int, int], Values]

    @classmethod
    def of(cls, values: Values) -> Self:
        field = Field(values.dtype.str, values.shape[1:])  # Which can be text of a fixed width.
        return cls(field, len(values), lambda start, stop: values[start:stop])

    @property
    def is_text(self) -> bool:
        return self.field.kind is Kind.TEXT

    @cached_property
    def row_bytes(self) -> int:
        """For text, an estimate from some of the rows."""
        if not self.is_text:
            return self.field.row_bytes
        rows = range(0, self.rows, -(-self.rows // _TEXT_SAMPLES))
        samples = (self.read(row, row + 1).flat for row in rows)
        return max(sum(len(text) + _TEXT_OVERHEAD for text in sample) for sample in samples)

    def blocks(self, rows: int) -> Iterator[Values]:
        """This many rows at a time, counted as progress."""
        for start in range(0, self.rows, rows):
            block = self.read(start, min(start + rows, self.rows))
            meter().advance(len(block) * self.row_bytes)
            yield block

    def scan(self) -> Iterator[Values]:
        """A pass before the writing, for what a format has to know in advance."""
        rows = block_rows(self.row_bytes)
        return (self.read(at, min(at + rows, self.rows)) for at in range(0, self.rows, rows))

    def texts(self) -> Iterator[str]:
        return (text for block in self.scan() for text in set(np.ravel(block)))


def block_rows(row_bytes: int, block_bytes: int = BLOCK_BYTES) -> int:
    return min(max(block_bytes // row_bytes, 1), _BLOCK_ROWS)


def begin_writing(columns: Collection[ExportColumn]) -> None:
    meter().begin("Exporting", sum(column.rows * column.row_bytes for column in columns))
