"""Changing some values in the rows of a catalog table, by episode id."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.episode import Bools
from rollstore.storage.catalog.meta_columns import concat
from rollstore.storage.catalog.tables import META


def updated(table: pa.Table, changes: pa.Table) -> pa.Table:
    """The table with the values of `changes` in the rows that have the same id.

    A `meta.*` column is added if it is new, and goes if it has no value left. If no row has one of
    the ids, this gives the very same table.
    """
    positions = pc.index_in(table["id"], changes["id"].combine_chunks())
    if positions.null_count == len(table):
        return table
    stays = positions.is_null()
    changes = changes.take(positions.drop_null())
    order = np.argsort(np.argsort(~stays.to_numpy(), kind="stable"))
    for name in changes.drop_columns("id").column_names:
        there = name in table.column_names
        old = table[name].filter(stays) if there else pa.nulls(len(table) - len(changes))
        if name.startswith(META) and old.null_count == len(old):
            old = pa.nulls(len(old))  # Its former type must not widen the new values.
        column = concat([pa.table({name: old}), changes.select([name])])[name].take(order)
        if there:
            table = table.set_column(table.column_names.index(name), name, column)
        else:
            table = table.append_column(name, column)
        if name.startswith(META) and column.null_count == len(column):
            table = table.drop_columns(name)
    return table


def differs(one: pa.ChunkedArray, other: pa.ChunkedArray) -> Bools:
    """Where two columns have different values. A NaN equals itself."""
    if one.equals(other):
        return np.zeros(len(one), bool)
    pairs = zip(one.to_pylist(), other.to_pylist(), strict=True)
    return np.array([a != b and repr(a) != repr(b) for a, b in pairs], bool)


def column_or_nulls(table: pa.Table, name: str) -> pa.ChunkedArray:
    return table[name] if name in table.column_names else pa.chunked_array([pa.nulls(len(table))])
