"""One Parquet file with a row for each step. Arrays become nested lists of a fixed size."""

from math import prod
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rollstore.cameras.pictures import is_picture
from rollstore.episode import Field, Values, is_core
from rollstore.errors import UsageError
from rollstore.exporting.catalog import warn_of_lost_catalog
from rollstore.exporting.column import ExportColumn, begin_writing, block_rows
from rollstore.exporting.contents import ExportContents
from rollstore.exporting.keys import flat_columns

_ID = "episode_id"
_ENDINGS = {"done": "as terminated", "unfinished": "with neither flag set, like 'unknown' ones"}
_VALUE_BYTES = 4  # Parquet has no narrower number, so a pixel takes this much while it is written.


def is_dataset(folder: Path) -> bool:
    return False


def write(contents: ExportContents, path: Path, out: Path) -> None:
    contents.as_files = {name for name in contents.fields if contents.holds_files(name, is_picture)}
    columns = {_ID: _ids(contents)}
    for key, column in flat_columns(contents, {}, [_ID]).items():
        if column.field.numpy_dtype.kind != "c":
            columns[key] = column
        elif is_core(key):
            raise UsageError(f"Parquet has no complex numbers for '{key}'. Export as npz or zarr2.")
        else:
            contents.warnings.append(f"Left out '{key}': Parquet has no complex numbers.")
    warn_of_lost_catalog(contents, _ENDINGS)
    rows = block_rows(sum(map(_row_bytes, columns.values())))
    schema = pa.schema({key: _type(column) for key, column in columns.items()})
    begin_writing(columns.values())
    # A dictionary would take 0.0 and -0.0, or two NaNs, for one value.
    options = {"compression": "zstd", "use_dictionary": False, "write_page_checksum": True}
    with path.open("wb") as file, pq.ParquetWriter(file, schema, **options) as writer:
        for blocks in zip(*(column.blocks(rows) for column in columns.values()), strict=True):
            writer.write_table(pa.table(list(map(_as_arrow, blocks)), schema=schema))


def _ids(contents: ExportContents) -> ExportColumn:
    def read(start: int, stop: int) -> Values:
        return contents.selection.ids[contents.ends.searchsorted(np.arange(start, stop), "right")]

    return ExportColumn(Field("int64", ()), contents.steps, read)


def _row_bytes(column: ExportColumn) -> int:
    return max(column.row_bytes, 0 if column.is_files else _VALUE_BYTES * prod(column.field.shape))


def _type(column: ExportColumn) -> pa.DataType:
    if column.is_files:
        return pa.binary()
    kind = pa.string() if column.is_text else pa.from_numpy_dtype(column.field.numpy_dtype)
    for size in reversed(column.field.shape):
        kind = pa.list_(kind, size)
    return kind


def _as_arrow(block: Values) -> pa.Array:
    array = pa.array(block.reshape(-1))
    for size in reversed(block.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array
