"""The catalog: a few tables, each the concatenation of some immutable Parquet files."""

import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rollstore.episode import Signature
from rollstore.storage.backends.base import Backend
from rollstore.storage.backends.checksums import Seal, read_sealed, write_sealed
from rollstore.storage.catalog.digest_index import digest_bytes, sorted_prefixes
from rollstore.storage.catalog.digests import DIGEST_BYTES
from rollstore.storage.catalog.meta_columns import concat
from rollstore.storage.catalog.take_index import write_take_index
from rollstore.storage.manifest import CatalogFile
from rollstore.storage.parts.part import PartInfo, Place

META = "meta."
WRITER = "(writer)"  # The source of the episodes that came from no file.
# Changing a row rewrites its file, so this bounds the cost of a small change to a large store.
FILE_ROWS = 1 << 16
INDEXED_ROWS = 1 << 12

_INT, _TEXT = pa.int64(), pa.string()
_EPISODES = pa.schema(
    {
        "id": _INT,
        "length": _INT,
        "return": pa.float64(),
        "ending": _TEXT,
        "split": _TEXT,
        "source": _TEXT,
        "digest": pa.binary(DIGEST_BYTES),
        "split_key": pa.uint64(),
        "first_step": pa.uint64(),
        "last_step": pa.uint64(),
        "source_row": _INT,
        "part": _TEXT,
        "position": _INT,
        "offset": _INT,
        "excluded": _TEXT,
        "labels": _TEXT,
        "derived": _TEXT,
        "recording": _INT,
        "take": _INT,
        "take_offset": _INT,
        "take_edges": _INT,
        "take_hash": pa.uint64(),
        "take_first": pa.uint64(),
        "take_last": pa.uint64(),
    }
)
TAKE_COLUMNS = [name for name in _EPISODES.names if name.startswith("take")]
TABLES = {
    "episodes": _EPISODES,
    "parts": pa.schema(
        {
            "name": _TEXT,
            "signature": _TEXT,
            "episodes": _INT,
            "rows": _INT,
            "stored_bytes": _INT,
            "inventory_size": _INT,
            "inventory_checksum": _TEXT,
            "base": _TEXT,
            "derivation": _INT,
            "own": _TEXT,
        }
    ),
    "sources": pa.schema(
        {
            "root": _TEXT,
            "path": _TEXT,
            "size": _INT,
            "mtime_ns": _INT,
            "digest": _TEXT,
            "recipe": _TEXT,
            "reader": _TEXT,
            "status": _TEXT,
            "reason": _TEXT,
            "episodes": pa.list_(_INT),
            "partial": pa.list_(_INT),
            "outcome": _TEXT,
            "former": pa.list_(_INT),
        }
    ),
    "retired": _EPISODES,
    "quarantine": pa.schema(
        {
            "source": _TEXT,
            "start": _INT,
            "stop": _INT,
            "check": _TEXT,
            "field": _TEXT,
            "expected": _TEXT,
            "found": _TEXT,
        }
    ),
}

# Only a replay buffer's checkpoints have this one.
BUFFER, BUFFER_TABLE = "buffer", pa.schema({"value": pa.large_binary()})

# Maps the rows of one file to what they become. Returning the argument keeps the file.
Edit = Callable[[pa.Table], pa.Table]


def read_table(backend: Backend, table: str, files: Sequence[CatalogFile]) -> pa.Table:
    return concat([_read(backend, table, file) for file in files] or [TABLES[table].empty_table()])


def revise_table(
    backend: Backend,
    table: str,
    files: Sequence[CatalogFile],
    edit: Edit | None,
    new: pa.Table | None,
) -> list[CatalogFile]:
    """The files of a table after an edit and an append. Untouched files are shared."""
    revised = []
    for file in files:
        if edit is None:
            revised.append(file)
            continue
        before = _read(backend, table, file)
        after = edit(before)
        if after is before:
            revised.append(file)
        elif len(after):
            revised.append(_write(backend, table, after))
    if new is None:
        return revised
    # Merging files of like size keeps their number logarithmic in the number of commits.
    while revised and revised[-1].rows <= min(2 * len(new), FILE_ROWS - len(new)):
        new = concat([_read(backend, table, revised.pop()), new])
    starts = range(0, len(new), FILE_ROWS)
    return revised + [_write(backend, table, new.slice(start, FILE_ROWS)) for start in starts]


def may_have_index(file: CatalogFile) -> bool:
    return file.rows >= INDEXED_ROWS


def listed(column: pa.ChunkedArray) -> list[Any]:
    """`to_pylist`, without a detour through an Arrow scalar for each value. Lists are tuples."""
    if column.null_count == len(column):
        return [None] * len(column)
    if column.null_count and pa.types.is_primitive(column.type):
        values = column.fill_null(0).to_numpy().astype(object)
        values[column.is_null().to_numpy()] = None
        return list(values.tolist())
    if not pa.types.is_list(column.type):
        return list(column.to_numpy().tolist())
    if column.null_count:
        return list(column.to_pylist())
    flat = tuple(pc.list_flatten(column).to_numpy().tolist())
    ends = np.cumsum(pc.list_value_length(column).to_numpy()).tolist()
    return [flat[start:stop] for start, stop in pairwise([0, *ends])]


def tuples(table: pa.Table, *columns: str) -> list[tuple[Any, ...]]:
    return list(zip(*(table[name].to_pylist() for name in columns), strict=True))


def places_of(episodes: pa.Table) -> list[Place]:
    return list(map(Place, *(episodes[name].to_pylist() for name in Place._fields)))


def place_columns(places: Sequence[Place]) -> dict[str, list[Any]]:
    """The catalog's columns for these places."""
    return {name: list(map(attrgetter(name), places)) for name in Place._fields}


def with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)


def without(table: pa.Table, column: str, values: Collection[Any]) -> pa.Table:
    """The very same table if no row has one of the values."""
    if not values:
        return table
    hit = pc.is_in(table[column], value_set=pa.array(list(values), table[column].type))
    return table.filter(pc.invert(hit)) if pc.any(hit).as_py() else table


def as_rows(columns: Mapping[str, Any], table: str) -> pa.Table:
    """Rows of a table from some of its columns. The others are null."""
    schema, count = TABLES[table], len(next(iter(columns.values())))
    arrays = [columns[f.name] if f.name in columns else pa.nulls(count, f.type) for f in schema]
    return pa.Table.from_arrays(arrays, schema=schema)


def _completed(rows: pa.Table, table: str) -> pa.Table:
    """The rows with all of a table's columns, in order, and then any others. New ones are null."""
    schema = TABLES.get(table)
    if schema is None or rows.column_names[: len(schema)] == schema.names:
        return rows
    return concat([schema.empty_table(), rows])


def _read(backend: Backend, table: str, file: CatalogFile) -> pa.Table:
    data = read_sealed(backend, file.path, Seal(file.size, file.checksum))
    # No threads: a trainer may fork after it has opened a store.
    return _completed(pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False), table)


def _write(backend: Backend, table: str, rows: pa.Table) -> CatalogFile:
    sink = pa.BufferOutputStream()
    repetitive = [column.name for column in rows.schema if column.type == _TEXT]
    pq.write_table(rows, sink, compression="zstd", use_dictionary=repetitive)
    path = f"catalog/{table}-{uuid.uuid4().hex}.parquet"
    file = CatalogFile(
        path, len(rows), *write_sealed(backend, path, [sink.getvalue().to_pybytes()])
    )
    if not may_have_index(file):
        return file
    if table in ("episodes", "retired") and not rows["take_hash"].null_count:
        write_take_index(backend, file, rows)
    if table != "episodes":
        return file
    prefixes = sorted_prefixes(digest_bytes(rows["digest"])).tobytes()
    return file._replace(index_checksum=write_sealed(backend, file.index_path, [prefixes]).checksum)


def parts_to_table(parts: Iterable[PartInfo]) -> pa.Table:
    rows = [
        {
            **vars(part),
            "signature": part.signature.text,
            "inventory_size": part.inventory.size,
            "inventory_checksum": part.inventory.checksum,
            "derivation": part.derivation or None,
            "own": part.own and part.own.text,
        }
        for part in parts
    ]
    return pa.Table.from_pylist(rows, TABLES["parts"])


def parts_from_table(table: pa.Table) -> dict[str, PartInfo]:
    parse = cache(Signature.parse)
    return {
        row["name"]: PartInfo(
            name=row["name"],
            signature=parse(row["signature"]),
            episodes=row["episodes"],
            rows=row["rows"],
            stored_bytes=row["stored_bytes"],
            inventory=Seal(row["inventory_size"], row["inventory_checksum"]),
            base=row["base"],
            derivation=row["derivation"] or 0,
            own=row["own"] and parse(row["own"]),
        )
        for row in table.to_pylist()
    }
