"""Joining catalog tables whose `meta.*` columns differ.

Values are bool, int64, float64 or text, or lists of one of these. Where types differ at the same
list depth, bool widens to int64 and int64 to float64 if that changes no value. Any other mix
becomes text, with values that were not text written as JSON. An absent value is null.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.episode import Values

_WIDTHS = [pa.null(), pa.bool_(), pa.int64(), pa.float64()]


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    columns = {}
    for name in dict.fromkeys(name for table in tables for name in table.column_names):
        pieces = [t[name] if name in t.column_names else pa.nulls(len(t)) for t in tables]
        columns[name] = _promote([pa.chunked_array(_chunks(p), p.type) for p in pieces])
    return pa.table(columns)


def meta_column(values: Sequence[Any]) -> pa.Array:
    """A column of plain Python values, which may differ in type from one to the next."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        pass
    try:
        return _promote([pa.chunked_array([[value]]) for value in values]).combine_chunks()
    except (pa.ArrowException, OverflowError):
        return _as_text(values)


def as_json(value: Any) -> str:
    """The same text for a number, however it has been widened: True and 1.0 are both 1."""
    if isinstance(value, list):
        return f"[{', '.join(map(as_json, value))}]"
    whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return json.dumps(int(value) if whole else value)


def as_array(column: pa.ChunkedArray) -> Values | None:
    """A column without nulls as an array. None if its lists are empty, uneven or have gaps."""
    shape = [len(column)]
    while pa.types.is_list(column.type):
        widths = pc.list_value_length(column).unique().to_pylist()
        column = pc.list_flatten(column)
        if len(widths) > 1 or not len(column) or column.null_count:
            return None
        shape += widths
    if pa.types.is_string(column.type):  # Episodes with the same text share one object.
        texts = column.unique()
        values = texts.to_numpy(zero_copy_only=False)[pc.index_in(column, texts).to_numpy()]
    else:
        values = column.to_numpy()
    return np.asarray(values).reshape(shape)


def _chunks(piece: pa.Array | pa.ChunkedArray) -> list[pa.Array]:
    return list(piece.chunks) if isinstance(piece, pa.ChunkedArray) else [piece]


def _promote(pieces: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    common = _common_type([piece.type for piece in pieces])
    if common is not None:
        try:
            return pa.chunked_array([c for p in pieces for c in p.cast(common).chunks], common)
        except pa.ArrowInvalid:  # An integer that float64 cannot hold.
            pass
    return pa.chunked_array([_as_text(piece.to_pylist()) for piece in pieces], pa.string())


def _common_type(types: list[pa.DataType]) -> pa.DataType | None:
    known = list(dict.fromkeys(kind for kind in types if kind != pa.null())) or [pa.null()]
    if len(known) == 1:
        return known[0]
    if all(pa.types.is_list(kind) for kind in known):
        inner = _common_type([kind.value_type for kind in known])
        return None if inner is None else pa.list_(inner)
    return max(known, key=_WIDTHS.index) if all(kind in _WIDTHS for kind in known) else None


def _as_text(values: Sequence[Any]) -> pa.Array:
    text = [v if v is None or isinstance(v, str) else as_json(v) for v in values]
    return pa.array(text, pa.string())
