"""The columns of a Parquet file or an Arrow table, as arrays decoded a few rows at a time."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rollstore.episode import Values
from rollstore.errors import SourceError
from rollstore.logs.arrays import LazyArray, StreamedArray
from rollstore.logs.cameras import as_camera
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import Opaque, Tree, refusing
from rollstore.logs.vocabulary import is_name_of

_BATCH_VALUES = 1 << 18  # Batches are sized in values, because one row may be a whole image.
_BATCH_FILES = 64
_BUFFER_BYTES = 1 << 20
_ROW_NUMBERS = "__index_level_"  # The columns that pandas adds.


class _UnevenError(ValueError):
    """The rows of a column do not make one array."""


def read_columns(path: Path, allowance: Allowance) -> dict[str, Tree]:
    """Each column under its name. The fields of a struct get dotted names."""
    subject = f"The Parquet file '{path.name}'"
    with refusing_arrow(subject), pq.ParquetFile(path) as file:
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
            if not names[0].startswith(_ROW_NUMBERS):
                read = partial(_parquet_batches, path, metadata, names)
                leaf = _Leaf(subject, metadata.num_rows, values, read)
                if _holds_steps(schema.field(names[0]).type):
                    columns[names[0]] = pa.chunked_array(
                        leaf.batches(), schema.field(names[0]).type
                    )
                else:
                    columns[".".join(names)] = _column(leaf, kind, gaps, allowance.careful)
        return _with_pictures(_with_steps(columns, subject, allowance))


def table_columns(table: pa.Table, subject: str, allowance: Allowance) -> dict[str, Tree]:
    """The same for a table that has been validated. Errors call it `subject`."""
    columns: dict[str, Tree] = {}
    for field, whole in zip(table.schema, table.columns, strict=True):
        for names, _, _ in _leaves((field.name,), field.type):
            if (key := ".".join(names)) in columns:
                raise SourceError(f"Two of its columns are named '{key}'. Rename one.")
            if not key.startswith(_ROW_NUMBERS):
                allowance.check_size(len(whole))
                column = _field_at(whole, names[1:])
                columns[key] = column if _holds_steps(field.type) else arrow_column(column, subject)
    return _with_pictures(_with_steps(columns, subject, allowance))


def _holds_steps(kind: Any) -> bool:
    """Whether each row of a column is a list of steps, as where RLDS was converted to a table."""
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind)):
        return False
    step = kind.value_type
    return pa.types.is_struct(step) and any(is_name_of("action", each.name) for each in step)


def _with_steps(columns: dict[str, Tree], subject: str, allowance: Allowance) -> dict[str, Tree]:
    """The columns, with one that holds lists of steps laid out as a flat log.

    The others then have a value for each episode. Beside an action they are steps themselves.
    """
    nested = [key for key, column in columns.items() if isinstance(column, pa.ChunkedArray)]
    if len(nested) != 1 or any(is_name_of("action", key) for key in columns):
        return columns | dict.fromkeys(nested, Opaque("lists of structs"))
    episodes = columns.pop(nested[0])
    steps = pa.Table.from_struct_array(pc.list_flatten(episodes))
    flat = table_columns(steps, subject, allowance)
    flat["episode_lengths"] = pc.list_value_length(episodes).fill_null(0).to_numpy()
    return flat | {f"episode_{key}" if key in flat else key: each for key, each in columns.items()}


def arrow_column(column: pa.ChunkedArray, subject: str) -> Tree:
    """A valid column that is no struct, as a lazy array or a list of arrays."""

    def read(rows: int) -> Iterator[pa.Array]:
        for chunk in column.chunks:
            yield from (chunk.slice(start, rows) for start in range(0, len(chunk), rows))

    [(_, kind, _)] = _leaves((), column.type)
    values = sum(map(_count_values, column.chunks))
    return _column(_Leaf(subject, len(column), values, read), kind, gaps=False, careful=True)


def _count_values(array: pa.Array) -> int:
    array = getattr(array, "storage", array)
    is_list = hasattr(array, "value_lengths") and not pa.types.is_map(array.type)
    return _count_values(array.flatten()) if is_list else len(array)


def _with_pictures(columns: dict[str, Tree]) -> dict[str, Tree]:
    for key in [key for key in columns if key.endswith(".bytes")]:
        if isinstance(columns[key], LazyArray):  # A picture, as Hugging Face's datasets keeps it.
            name = key.removesuffix(".bytes")
            columns[name] = columns.pop(key)
            columns.pop(f"{name}.path", None)
    return columns


def refusing_arrow(subject: str) -> AbstractContextManager[None]:
    return refusing(subject, pa.ArrowException, OSError, ValueError)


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


@dataclass(frozen=True)
class _Leaf:
    """One column that is no struct. `read` gives it in batches of at most so many rows."""

    subject: str
    rows: int
    values: int
    read: Callable[[int], Iterator[pa.Array]]
    batch_rows: int | None = None

    def batches(self) -> Iterator[pa.Array]:
        fitting = max(_BATCH_VALUES * self.rows // max(self.values, 1), 1)
        return self.read(self.batch_rows or fitting)


def _parquet_batches(
    path: Path, metadata: Any, names: tuple[str, ...], rows: int
) -> Iterator[pa.Array]:
    # Without buffering ahead, a row group of any size is read a page at a time.
    options = {"metadata": metadata, "buffer_size": _BUFFER_BYTES, "pre_buffer": False}
    with pq.ParquetFile(path, page_checksum_verification=True, **options) as file:
        for batch in file.iter_batches(rows, columns=[".".join(names)], use_threads=False):
            yield _field_at(batch[names[0]], names[1:])


def _field_at(column: Any, names: tuple[str, ...]) -> Any:
    for name in names:
        column = pc.struct_field(column, [column.type.get_field_index(name)])
    return column


def _column(leaf: _Leaf, kind: Any, gaps: bool, careful: bool) -> Tree:
    """A column as a lazy array, or as a list if its rows differ in length or some are missing.

    Rows are taken to be alike if the first has the mean size. Where that is a coincidence, reading
    them fails, and a `careful` second try looks at every row.
    """
    text = kind in (pa.string(), pa.large_string(), pa.string_view())
    numbers = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) and leaf.values == leaf.rows > 0:
        files = _Streamed(replace(leaf, batch_rows=_BATCH_FILES), np.empty(1, object), _as_objects)
        if (camera := as_camera(files)) is not None:
            return camera
    if not (text or numbers):
        return Opaque(f"values of the Arrow type {kind}")
    if not leaf.rows:
        return np.zeros(0)
    try:
        first = _to_numpy(next(leaf.read(1)))
        # Pandas writes NaN as a gap. A gap among other values has nothing to stand for it.
        alike = first.size * leaf.rows == leaf.values and (not gaps or first.dtype.kind == "f")
        if alike and careful:
            alike = all(_to_numpy(batch).shape[1:] == first.shape[1:] for batch in leaf.batches())
        if alike:
            return _Streamed(leaf, first, _to_numpy)
    except _UnevenError:
        pass
    try:
        return [row for batch in leaf.batches() for row in _rows(batch)]
    except _UnevenError as error:
        return Opaque(str(error))


def _rows(batch: pa.Array) -> list[Tree]:
    """Each row of a batch, with None for one that is missing."""
    present = batch.drop_null()
    try:
        values = iter(_to_numpy(present))
    except _UnevenError:  # Lists of different lengths, as when each row is an episode.
        values = (_to_numpy(present.slice(i, 1))[0] for i in range(len(present)))
    return [next(values) if is_there else None for is_there in batch.is_valid().to_pylist()]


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
        with refusing_arrow(self._leaf.subject):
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
