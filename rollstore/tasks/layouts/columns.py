"""Flattening a nested dict into dotted keys, each with an array, a constant or nothing usable."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollstore.episode import Values
from rollstore.errors import SourceError
from rollstore.tasks.arrays import Array, LazyArray
from rollstore.tasks.containers.rebuild import check_text
from rollstore.tasks.containers.tree import Opaque, Tree
from rollstore.tasks.layouts.roles import is_gym_timeout

Constant = bool | int | float | str
# An array has at least one axis, and holds numbers, or `str` objects.
Column = Array | Constant | Opaque

RAGGED = Opaque("rows of different shapes")
EMPTY = Opaque("no values")
_NUMBERS = (int, float, complex, np.number, np.bool_)


def flatten(node: Mapping[Any, Tree], prefix: str = "") -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for name, value in node.items():
        key = prefix + as_text(name).replace("/", ".")
        value = _column(value, key)
        found = flatten(value, key + ".") if isinstance(value, dict) else {key: value}
        if clash := columns.keys() & found.keys():
            raise SourceError(f"Two of its keys would both be '{min(clash)}'. Rename one.")
        columns.update((k, v) for k, v in found.items() if v is not None)
    return columns


def unbox(node: Tree) -> Tree:
    """Undo the arrays that np.save puts around dicts and lists, and split structured arrays."""
    while isinstance(node, np.ndarray) and node.dtype == object:
        node = node.tolist()
    if isinstance(node, np.ndarray | np.void) and node.dtype.names:
        return {name: node[name] for name in node.dtype.names}
    return node


def as_text(value: Any) -> str:
    """Text that UTF-8 can hold. What it cannot is kept as backslash escapes."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    text = str(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _column(value: Tree, key: str) -> Column | dict[Any, Tree] | None:
    value = unbox(value)
    if value is None or isinstance(value, dict | Opaque):
        return value
    if isinstance(value, list | tuple):
        return _from_rows(value, key)
    if isinstance(value, np.ndarray | np.generic | LazyArray):
        return _from_array(value)
    if isinstance(value, str | bytes):
        return as_text(value)
    return value if isinstance(value, int | float) else Opaque(f"a {type(value).__name__}")


def _from_array(array: Any) -> Column:
    kind = array.dtype.kind
    if kind in "US":
        if kind == "U":
            check_text(np.asarray(array))
        text = np.fromiter(map(as_text, np.ravel(array).tolist()), object).reshape(array.shape)
        return text if text.ndim else str(text[()])
    widest = 16 if kind == "c" else 8
    if kind not in "biufc" or array.dtype.itemsize > widest or (kind == "c" and not array.ndim):
        return Opaque(f"values of dtype {array.dtype}")
    if 0 in array.shape[1:]:
        return EMPTY
    column: Column = array if array.ndim else array.item()
    return column


def _from_rows(rows: Sequence[Tree], key: str) -> Column | dict[Any, Tree] | None:
    kinds = set(map(type, rows))
    if kinds == {dict}:
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: _gather(rows, name, key) for name in names}
    if kinds == {type(None)}:
        return None
    if rows and all(issubclass(kind, str | bytes) for kind in kinds):
        return np.fromiter(map(as_text, rows), object)
    if all(issubclass(kind, (*_NUMBERS, np.ndarray, list, tuple)) for kind in kinds):
        return _stack(rows)
    odd = next((row for row in rows if isinstance(row, Opaque)), None)
    return odd or Opaque("rows of mixed types")


def _gather(rows: Sequence[dict[Any, Tree]], name: Any, key: str) -> Tree:
    if is_gym_timeout(f"{key}.{name}"):
        return [row.get(name, False) for row in rows]
    if all(name in row for row in rows):
        return [row[name] for row in rows]
    return Opaque("a value in only some of the rows")


def _stack(rows: Sequence[Tree]) -> Column:
    try:
        stacked: Values = np.array(rows)
    except ValueError:
        return RAGGED
    if stacked.dtype.kind in "US" and not _all_text(rows):  # NumPy would make text of numbers.
        return Opaque("rows of mixed types")
    if stacked.dtype == object:
        return Opaque("rows that are not plain numbers")
    return _from_array(stacked)


def _all_text(value: Tree) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_all_text, value))
    return np.asarray(value).dtype.kind in "US"
