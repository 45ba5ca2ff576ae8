"""The columns of one Parquet file, as arrays that are decoded a few rows at a time."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rollstore.episode import Values
from rollstore.logs.arrays import LazyArray, StreamedArray
from rollstore.logs.cameras import as_camera
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import Opaque, Tree, refusing

_BATCH_VALUES = 1 << 18  # Batches are sized in values, because one row may be a whole image.
_BATCH_FILES = 64
_BUFFER_BYTES = 1 << 20


class _UnevenError(ValueError):
    """The rows of a column do not make one array."""


def read_columns(path: Path, allowance: Allowance) -> dict[str, Tree]:
    """Each column under its name. The fields of a struct get dotted names."""
    with _refusing(path), pq.ParquetFile(path) as file:
        metadata, schema = file.metadata, file.schema_arrow
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        columns: dict[str, Tree] = {}
        leaves = (leaf for field in schema for leaf in _leaves((field.name,), field.type))
        index = 0
        for names, kind, width in leaves:
            chunks = [group.column(index) for group in groups]
            index += width
            values = sum(chunk.num_values for chunk in chunks)
            allowance.check_size(values)
            gaps = any(c.statistics and c.statistics.null_count for c in chunks)
            if not names[0].startswith("__index_level_"):  # The row numbers that pandas adds.
                batch_rows = max(_BATCH_VALUES * metadata.num_rows // max(values, 1), 1)
                leaf = _Leaf(path, metadata, names, batch_rows)
                columns[".".join(names)] = _column(leaf, kind, values, gaps, allowance.careful)
    for key in [key for key in columns if key.endswith(".bytes")]:
        if isinstance(columns[key], LazyArray):  # A picture, as Hugging Face's datasets keeps it.
            name = key.removesuffix(".bytes")
            columns[name] = columns.pop(key)
            columns.pop(f"{name}.path", None)
    return columns


def _refusing(path: Path) -> AbstractContextManager[None]:
    return refusing(f"The Parquet file '{path.name}'", pa.ArrowException, OSError, ValueError)


def _leaves(names: tuple[str, ...], kind: Any) -> Iterator[tuple[tuple[str, ...], Any, int]]:
    """Each column that is no struct: its path, innermost type, and number of Parquet columns."""
    if pa.types.is_struct(kind):
        for field in kind:
            yield from _leaves((*names, field.name), field.type)
        return
    while hasattr(kind, "storage_type") or (hasattr(kind, "value_type") and kind.num_fields <= 1):
        kind = kind.storage_type if hasattr(kind, "storage_type") else kind.value_type
    yield names, kind, _width(kind)


def _width(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_width(kind.field(i).type) for i in range(kind.num_fields)) or 1


class _Leaf:
    """Reads one column that is no struct, in batches of rows."""

    def __init__(self, path: Path, metadata: Any, names: tuple[str, ...], batch_rows: int) -> None:
        self.path = path
        self.rows = metadata.num_rows
        self._metadata = metadata
        self._names = names
        self._batch_rows = batch_rows

    def in_batches_of(self, rows: int) -> "_Leaf":
        return _Leaf(self.path, self._metadata, self._names, rows)

    def batches(self, rows: int | None = None) -> Iterator[pa.Array]:
        # Without buffering ahead, a row group of any size is read a page at a time.
        options = {"metadata": self._metadata, "buffer_size": _BUFFER_BYTES, "pre_buffer": False}
        with pq.ParquetFile(self.path, page_checksum_verification=True, **options) as file:
            wanted = [".".join(self._names)]
            size = rows or self._batch_rows
            for batch in file.iter_batches(size, columns=wanted, use_threads=False):
                column = batch[self._names[0]]
                for name in self._names[1:]:
                    column = pc.struct_field(column, [column.type.get_field_index(name)])
                yield column


def _column(leaf: _Leaf, kind: Any, values: int, gaps: bool, careful: bool) -> Tree:
    """A column as a lazy array, or as a list of arrays if its rows differ in length.

    Rows are taken to be alike if the first has the mean size. Where that is a coincidence, reading
    them fails, and a `careful` second try looks at every row.
    """
    text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    numbers = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    if (pa.types.is_binary(kind) or pa.types.is_large_binary(kind)) and values == leaf.rows > 0:
        files = _Streamed(leaf.in_batches_of(_BATCH_FILES), np.empty(1, object), _as_objects)
        if (camera := as_camera(files)) is not None:
            return camera
    if not (text or numbers):
        return Opaque(f"values of the Parquet type {kind}")
    if not leaf.rows:
        return np.zeros(0)
    try:
        first = _to_numpy(next(leaf.batches(1)))
        # Pandas writes NaN as a gap. A gap among other values has nothing to stand for it.
        alike = first.size * leaf.rows == values and (not gaps or first.dtype.kind == "f")
        if alike and careful:
            alike = all(_to_numpy(batch).shape[1:] == first.shape[1:] for batch in leaf.batches())
        if alike:
            return _Streamed(leaf, first, _to_numpy)
    except _UnevenError:
        pass
    try:  # Lists of different lengths, as when each row is an episode.
        return [_to_numpy(b.slice(i, 1))[0] for b in leaf.batches() for i in range(len(b))]
    except _UnevenError as error:
        return Opaque(str(error))


def _to_numpy(column: Any) -> Values:
    shape = [len(column)]
    if isinstance(column.type, pa.FixedShapeTensorType) and not column.null_count:
        return np.asarray(column.to_numpy_ndarray())
    while True:
        if isinstance(column, pa.ExtensionArray):
            column = column.storage
        elif isinstance(column, pa.DictionaryArray):
            column = column.dictionary_decode()
        elif column.null_count and not pa.types.is_floating(column.type):
            raise _UnevenError("missing values")
        elif hasattr(column.type, "value_type"):
            widths = pc.list_value_length(column).unique().to_pylist() or [0]
            if len(widths) > 1:
                raise _UnevenError("rows of different shapes")
            shape.append(widths[0])
            column = column.flatten()
        else:
            return np.asarray(column.to_numpy(zero_copy_only=False)).reshape(shape)


def _as_objects(column: Any) -> Values:
    return np.fromiter(column.to_pylist(), object)


class _Streamed(StreamedArray):
    """A column whose rows all have the shape and dtype of its `first` row."""

    def __init__(self, leaf: _Leaf, first: Values, convert: Callable[[Any], Values]) -> None:
        super().__init__((leaf.rows, *first.shape[1:]), first.dtype)
        self._leaf, self._convert = leaf, convert
        self._batches = leaf.batches()
        self._spare: Values = self[0:0]  # Decoded, and not yet asked for.

    def _fill(self, rows: Values) -> None:
        with _refusing(self._leaf.path):
            while len(rows):
                if not len(self._spare):
                    if (batch := next(self._batches, None)) is None:
                        raise ValueError("it has fewer rows than it claims")
                    self._spare = self._convert(batch)
                    if self._spare.shape[1:] != self.shape[1:]:
                        raise ValueError("the lists of a column differ in length")
                count = min(len(rows), len(self._spare))
                rows[:count] = self._spare[:count]
                rows, self._spare = rows[count:], self._spare[count:]

    def _close(self) -> None:
        self._batches = self._leaf.batches()
        self._spare = self[0:0]
