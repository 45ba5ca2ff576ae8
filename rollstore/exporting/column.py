"""`ExportColumn`: an array that is never in memory as a whole."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rollstore.episode import Field, Kind, Values
from rollstore.progress import meter

BLOCK_BYTES = 16 << 20  # Read and written at a time, which bounds memory.
_BLOCK_ROWS = 1 << 18  # For small rows, whose indices take more memory than their values.
_TEXT_SAMPLES = 16  # Rows that are read to estimate the size of a text field.
_TEXT_OVERHEAD = 256  # Bytes allowed for each string, beyond its characters.


@dataclass(frozen=True)
class ExportColumn:
    """An array of `rows` rows, which `read(start, stop)` gives on demand."""

    field: Field
    rows: int
    read: Callable[[int, int], Values]
    is_files: bool = False  # Whether each row is the bytes of a picture file of `field`.

    @classmethod
    def of(cls, values: Values) -> Self:
        field = Field(values.dtype.str, values.shape[1:])  # `.str` keeps the width of fixed text.
        return cls(field, len(values), lambda start, stop: values[start:stop])

    @property
    def is_text(self) -> bool:
        return self.field.kind is Kind.TEXT

    @cached_property
    def row_bytes(self) -> int:
        """The size of a row. For text and files, it is estimated from some of the rows."""
        if not (self.is_text or self.is_files):
            return self.field.row_bytes
        rows = range(0, self.rows, -(-self.rows // _TEXT_SAMPLES))
        samples = (self.read(row, row + 1).flat for row in rows)
        return max(sum(len(text) + _TEXT_OVERHEAD for text in sample) for sample in samples)

    def blocks(self, rows: int) -> Iterator[Values]:
        """Read the column this many rows at a time, and count them as progress."""
        for start in range(0, self.rows, rows):
            block = self.read(start, min(start + rows, self.rows))
            meter().advance(len(block) * self.row_bytes)
            yield block

    def scan(self) -> Iterator[Values]:
        """Read the column without counting progress, for what a format must know in advance."""
        rows = block_rows(self.row_bytes)
        return (self.read(at, min(at + rows, self.rows)) for at in range(0, self.rows, rows))

    def texts(self) -> Iterator[str]:
        return (text for block in self.scan() for text in set(np.ravel(block)))


def block_rows(row_bytes: int, block_bytes: int = BLOCK_BYTES) -> int:
    return min(max(block_bytes // row_bytes, 1), _BLOCK_ROWS)


def begin_writing(columns: Collection[ExportColumn]) -> None:
    meter().begin("Exporting", sum(column.rows * column.row_bytes for column in columns))
