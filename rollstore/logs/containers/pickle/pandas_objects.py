"""Pickled pandas frames and series, rebuilt from their inert records without pandas."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from rollstore.episode import Values
from rollstore.logs.arrays import LazyArray
from rollstore.logs.containers.parquet.columns import arrow_column
from rollstore.logs.containers.pickle.inert import Record
from rollstore.logs.containers.pickle.rebuild import Rebuilder
from rollstore.logs.tree import Opaque, Tree

_MISSING = Opaque("missing values")
_BLOCKS_SINCE = "0.14.1"  # The key under which a manager's state has its blocks.
_MOST_EMPTY_COLUMNS = 1 << 16  # No data bounds how many columns without values a block claims.
_ARROW_LISTS = {"list_": pa.list_, "large_list": pa.large_list}

Level = tuple[Any, range | Values | Opaque]  # The name of a level of an index, and its labels.


def pandas_tree(record: Record, rebuilder: Rebuilder) -> Tree:
    """A frame as a dict of columns, and a series or one of pandas' own arrays as its values."""
    kind, state = _kind(record), record.state
    if kind == "__pyx_unpickle_NDArrayBacked":
        kind = _kind(record.args[0])
        if isinstance(state, tuple):
            state = {"_dtype": state[0], "_ndarray": state[1]}
    unknown = Opaque(f"a pandas {kind}")
    if not isinstance(state, dict):
        return unknown
    data = _first(state, "_mgr", "_pa_array", "_ndarray", "_codes", "_data")
    if kind in ("DataFrame", "Series"):
        if (parts := _axes_and_blocks(data)) is None:
            return Opaque(f"a {kind} from a pandas before {_BLOCKS_SINCE}")
        return (_frame if kind == "DataFrame" else _series)(*parts, rebuilder)
    if kind == "Categorical":
        categories = state.get("_categories") or state["_dtype"].state["categories"]
        return _decode(_levels(categories, rebuilder)[0][1], rebuilder.tree(data))
    if "_mask" in state:
        values, missing = rebuilder.tree(data), rebuilder.tree(state["_mask"])
        if values.dtype.kind == "f":
            return np.where(missing, np.nan, values)
        return np.where(missing, np.array(None), values) if missing.any() else values
    if kind.startswith("Arrow"):
        return _arrow_values(data, rebuilder)
    return rebuilder.tree(data) if kind.startswith("StringArray") else unknown


def _kind(value: Any) -> str:
    """The name of a class or function. Its module differs between versions of pandas."""
    return str(value.name).rpartition(".")[2]


def _first(state: dict[str, Any], *keys: str) -> Any:
    return next((state[key] for key in keys if key in state), None)


def _axes_and_blocks(manager: Record) -> tuple[Any, list[Any]] | None:
    """A manager's indexes, and for each block its values and the positions of its columns."""
    if manager.args:
        blocks, axes = manager.args[:2]
        # pandas 1.3 calls a `partial`, whose record comes before the arguments.
        return axes, [b.args[1:3] if _kind(b) == "partial" else b.args[:2] for b in blocks]
    if len(manager.state) < 4:
        return None
    state = manager.state[3][_BLOCKS_SINCE]
    return state["axes"], [(block["values"], block["mgr_locs"]) for block in state["blocks"]]


def _frame(axes: Any, blocks: list[Any], rebuilder: Rebuilder) -> Tree:
    placed: dict[int, Tree] = {}
    labels = [labels for _, labels in _levels(axes[0], rebuilder)]
    named = [level for level in labels if not isinstance(level, Opaque)]
    if len(named) < len(labels):
        return Opaque("a pandas frame whose columns are not named by text or numbers")
    count = len(named[0])
    for values, places in blocks:
        values = rebuilder.tree(values)
        if _kind(places) == "slice":  # Its bounds may be NumPy's integers.
            places = range(count)[slice(*map(rebuilder.tree, places.args))]
        else:
            places = rebuilder.tree(places).tolist()
        if len(places) > max(getattr(values, "size", 0), _MOST_EMPTY_COLUMNS):
            raise ValueError("a frame has more columns than values")
        if isinstance(values, Opaque):
            values = [values] * len(places)
        elif not (isinstance(values, np.ndarray) and values.ndim == 2):  # One of pandas' own.
            values = [values]
        placed.update(zip(places, values, strict=True))
    names = [".".join(str(level[i]) for level in named).rstrip(".") for i in range(len(placed))]
    if len(placed) != count:
        raise ValueError("a frame lacks some of its columns")
    if twice := [name for name, uses in Counter(names).items() if uses > 1]:
        return Opaque(f"a pandas frame with two columns named '{twice[0]}'")
    columns = {name: placed[i] for i, name in enumerate(names)}
    rows = {len(column) for column in columns.values() if not isinstance(column, Opaque)}
    index = _index_columns(_levels(axes[1], rebuilder), rows)
    return columns | {name: labels for name, labels in index.items() if name not in columns}


def _index_columns(levels: list[Level], rows: set[int]) -> dict[str, Tree]:
    """An index under the names that `reset_index` gives it, unless it is only row numbers."""
    columns: dict[str, Tree] = {}
    for number, (name, labels) in enumerate(levels):
        if not isinstance(labels, Opaque):
            if rows - {len(labels)}:
                raise ValueError("the columns of a frame and its index differ in length")
            numbered = isinstance(labels, range) or labels.dtype.kind in "iu"
            if not rows or (numbered and name is None and len(levels) == 1):
                continue
            labels = np.asarray(labels)
        unnamed = f"level_{number}" if len(levels) > 1 else "index"
        columns[unnamed if name is None else str(name)] = labels
    return columns


def _series(axes: Any, blocks: list[Any], rebuilder: Rebuilder) -> Tree:
    """Its values, or a dict if it is labelled with distinct text, as one row of a frame is."""
    values = rebuilder.tree(blocks[0][0])
    (_, labels), *others = _levels(axes[0], rebuilder)
    if not others and isinstance(labels, np.ndarray) and not isinstance(values, Opaque):
        keys = labels.tolist()
        if set(map(type, keys)) == {str} and len(set(keys)) == len(keys):
            return dict(zip(keys, values[:], strict=True))
    return values


def _levels(index: Record, rebuilder: Rebuilder) -> list[Level]:
    kind, state = _kind(index.args[0]), index.args[1]
    if kind == "MultiIndex":
        parts = zip(state["names"], state["levels"], _first(state, "codes", "labels"), strict=True)
        return [
            (rebuilder.tree(name), _decode(_levels(level, rebuilder)[0][1], rebuilder.tree(codes)))
            for name, level, codes in parts
        ]
    name = rebuilder.tree(state.get("name"))
    if kind == "RangeIndex":
        return [(name, range(*(rebuilder.tree(state[key]) for key in ("start", "stop", "step"))))]
    labels = rebuilder.tree(state.get("data"))
    if not isinstance(labels, np.ndarray | LazyArray) or kind == "PeriodIndex":
        return [(name, Opaque(f"a pandas {kind}"))]
    return [(name, labels[:])]


def _decode(labels: range | Values | Opaque, codes: Values) -> Values | Opaque:
    """The labels that codes stand for. A code of -1 is a missing value."""
    if isinstance(labels, Opaque):
        return labels
    if (codes < 0).any():
        return _MISSING
    if isinstance(labels, range):
        return labels.start + labels.step * codes.astype(np.int64)
    return labels[codes]


def _arrow_values(record: Record, rebuilder: Rebuilder) -> Tree:
    records = record.args[0] if _kind(record) == "chunked_array" else [record]
    chunks = [_arrow_array(each.args[0], rebuilder) for each in records]
    if any(chunk is None for chunk in chunks):
        return Opaque("Arrow values that are not numbers, text or lists of those")
    return arrow_column(pa.chunked_array(chunks), "The pickle") if chunks else np.zeros(0)


def _arrow_array(data: tuple[Any, ...], rebuilder: Rebuilder) -> pa.Array | None:
    """A pickled Arrow array, once it has proved to lie within its buffers."""
    described, length, _, offset, buffers, children, _ = data
    children = [_arrow_array(child, rebuilder) for child in children]
    if _kind(described) == "type_for_alias":
        kind = pa.type_for_alias(described.args[0])
    elif _kind(described) in _ARROW_LISTS and children[0] is not None:
        kind = _ARROW_LISTS[_kind(described)](children[0].type, *described.args[1:])
    else:
        return None
    if pa.types.is_null(kind):  # It has no buffer to bound its length.
        return None
    buffers = [each and pa.py_buffer(rebuilder.raw(each.args[0])) for each in buffers]
    array = pa.Array.from_buffers(kind, length, buffers, offset=offset, children=children)
    array.validate(full=True)
    return array
