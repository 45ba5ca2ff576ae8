"""Flattening a nested dict into dotted keys, each with an array, a constant or nothing usable."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain
from operator import itemgetter
from typing import Any, cast

import numpy as np

from rollstore.episode import Values, camera_of
from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, Array, Computed, LazyArray
from rollstore.logs.cameras import as_camera
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.joined_keys import join_keys
from rollstore.logs.limits import over_limit
from rollstore.logs.tree import Opaque, Tree, check_text
from rollstore.logs.vocabulary import (
    is_gym_timeout,
    is_name_of,
    may_be_blank,
    plain,
)
from rollstore.recipe import Recipe

Constant = bool | int | float | str
# What a log holds under one dotted key. An array has at least one axis, and holds numbers or `str`.
LogValue = Array | Constant | Opaque

RAGGED = Opaque("rows of different shapes")
EMPTY = Opaque("no values")
_NOT_TEXT = Opaque("bytes that are not UTF-8 text")
CAMERAS_ARE_OFF = (
    "it is a camera, and a store that has none takes none until cameras.read = true in its recipe"
)
_LARGE_ROW = 1024  # In bytes. Rows of this size are stacked only as they are read.
_WIDEST_REAL = 8  # In bytes. Wider floats differ from one machine to the next.
_WIDEST_COMPLEX = 2 * _WIDEST_REAL
_SEQUENCES_AND_DICTS = frozenset({list, tuple, dict})
_NUMBERS = (int, float, complex, np.number, np.bool_)


def flatten(node: Mapping[Any, Tree], prefix: str = "") -> dict[str, LogValue]:
    """A nested dict as one dict with dotted keys. Lists become arrays, and None is left out."""
    log: dict[str, LogValue] = {}
    for name, given in node.items():
        key = prefix + as_text(name).replace("/", ".")
        value = _log_value(given)
        if isinstance(value, Opaque) and may_be_blank(key):
            value = _with_blanks(unbox(given)) if _has_none(unbox(given)) else value
        if value is _NOT_TEXT and is_name_of("episode_id", plain(key)):
            value = _log_value(_as_hex(given))  # Binary ids, such as UUIDs, still mark episodes.
        found = flatten(value, key + ".") if isinstance(value, dict) else {key: value}
        if list(found) == [f"{key}.frames"] and is_camera(found[f"{key}.frames"]):
            found = {key: found[f"{key}.frames"]}  # As in RoboNet, the group names the camera.
        if clash := log.keys() & found.keys():
            raise SourceError(f"Two of its keys would both be '{min(clash)}'. Rename one.")
        log.update((k, v) for k, v in found.items() if v is not None)
    return log


def wanted_values(
    node: Mapping[Any, Tree], recipe: Recipe, findings: Findings
) -> dict[str, LogValue]:
    """A flattened dict with the keys that the recipe drops or joins gone. Too many are refused."""
    log = flatten(node)
    for key, value in log.items():
        # Python's lists have no dtype. Rewards that happen to be all 0 are floats like any others.
        whole = isinstance(value, np.ndarray) and value.dtype.kind == "i"
        listed = whole and isinstance(node.get(key), list)
        if listed and is_name_of("reward", plain(key)) and all(type(x) is int for x in node[key]):
            log[key] = np.asarray(value, np.float64)
    for key in [key for key in log if matches_any(key, recipe.fields.drop)]:
        findings.dropped[key] = "the recipe drops it"
        del log[key]
    for key, value in log.items():
        is_text = isinstance(value, ARRAYS) and value.dtype.kind == "O" and value.ndim == 1
        if is_text and findings.pictures and not is_camera(value):
            log[key] = value if (frames := findings.pictures(key, value)) is None else frames
    for key in [key for key in log if recipe.cameras.read is False and is_camera(log[key])]:
        findings.left_out(key, CAMERAS_ARE_OFF)
        del log[key]
    if len(log) > recipe.limits.fields:
        raise over_limit("fields", f"It has {len(log):,} keys")
    return join_keys(log, recipe, findings)


def matches_any(key: str, patterns: Iterable[str]) -> bool:
    """Whether a key matches a pattern, which is a key, a group of keys, or a glob of either."""
    return any(key == p or fnmatchcase(key, p) or fnmatchcase(key, f"{p}.*") for p in patterns)


def leaves(node: Mapping[Any, Tree], prefix: str = "") -> dict[str, Tree]:
    """The same dotted keys as `flatten` gives, with lists left as they are."""
    found = {}
    for name, boxed in node.items():
        value = unbox(boxed)
        key = prefix + as_text(name).replace("/", ".")
        found.update(leaves(value, key + ".") if isinstance(value, dict) else {key: value})
    return found


def by_key(steps: Sequence[Tree]) -> dict[Any, Tree]:
    """A list of steps as a dict of lists."""
    rows = steps if set(map(type, steps)) == {dict} else [unbox(step) for step in steps]
    if not all(issubclass(kind, dict) for kind in set(map(type, rows))):
        raise SourceError(
            "Some of its steps are not dicts like the others. Remove or correct them."
        )
    names = dict.fromkeys(chain.from_iterable(rows))
    return {name: _gather(rows, name) for name in names}


def unbox(node: Tree) -> Tree:
    """Undo the arrays that np.save puts around dicts and lists, and split structured arrays."""
    if type(node) in _SEQUENCES_AND_DICTS:  # A log of single steps asks this of each, many times.
        return node
    if type(node) is np.ndarray and node.dtype.kind not in "OV":
        return node
    while isinstance(node, np.ndarray) and node.dtype == object:
        node = node.tolist()
    if isinstance(node, np.ndarray | np.void) and node.dtype.names:
        return {name: node[name] for name in node.dtype.names}
    return node


def as_text(value: Any) -> str:
    """A key as text that UTF-8 can hold. What it cannot is kept as backslash escapes."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    text = str(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _text(values: Values) -> Values | str | Opaque:
    """An array of `str` or `bytes` as text, unless that would alter a value."""
    items = (v.item() if isinstance(v, np.ndarray) else v for v in values.reshape(-1).tolist())
    try:
        texts = [(item if isinstance(item, bytes) else item.encode()).decode() for item in items]
    except UnicodeError:
        return _NOT_TEXT
    return np.array(texts, object).reshape(values.shape) if values.ndim else texts[0]


def _as_hex(value: Tree) -> Tree:
    if isinstance(value, np.ndarray | list | tuple) and np.ndim(value):
        return [_as_hex(each) for each in value]
    return value.hex() if isinstance(value, bytes) else value


def _log_value(value: Tree) -> LogValue | dict[Any, Tree] | None:
    value = unbox(value)
    if value is None or isinstance(value, dict | Opaque):
        return value
    may_be_camera = isinstance(value, list | tuple | bytes) or getattr(value, "ndim", 0) > 0
    if may_be_camera and (camera := as_camera(value)) is not None:
        return camera
    if isinstance(value, list | tuple):
        return _from_rows(value)
    if isinstance(value, np.ndarray | np.generic | LazyArray):
        return _from_array(value)
    if isinstance(value, str | bytes):
        return _text(np.array(value, object))
    return value if isinstance(value, int | float) else Opaque(f"a {type(value).__name__}")


def _from_array(array: Any) -> LogValue:
    kind = array.dtype.kind
    if kind == "O":  # A container's own text.
        return cast(Array, array)
    if kind in "US":
        if kind == "U":
            check_text(np.asarray(array))
        return _text(np.asarray(array))
    widest = _WIDEST_COMPLEX if kind == "c" else _WIDEST_REAL
    if kind not in "biufc" or array.dtype.itemsize > widest or (kind == "c" and not array.ndim):
        return Opaque(f"values of dtype {array.dtype}")
    if 0 in array.shape[1:]:
        return EMPTY
    value: LogValue = array if array.ndim else array.item()
    return value


def is_camera(value: object) -> bool:
    return isinstance(value, ARRAYS) and camera_of(value) is not None


def _from_rows(rows: Sequence[Tree]) -> LogValue | dict[Any, Tree] | None:
    kinds = set(map(type, rows))
    if kinds == {dict}:
        return by_key(rows)
    if kinds <= {list, tuple} and rows and all(row and isinstance(row[0], dict) for row in rows):
        return by_key([by_key(row) for row in rows])  # A list of dicts for each episode.
    if kinds == {type(None)}:
        return None
    if rows and all(issubclass(kind, str | bytes) for kind in kinds):
        return _text(np.fromiter(rows, object))
    if all(issubclass(kind, (*_NUMBERS, np.ndarray, LazyArray, list, tuple)) for kind in kinds):
        return _stack(rows)
    odd = next((row for row in rows if isinstance(row, Opaque)), None)
    return odd or Opaque("missing values" if type(None) in kinds else "rows of mixed types")


def _has_none(rows: Tree) -> bool:
    return isinstance(rows, list | tuple) and any(row is None for row in rows)


def _with_blanks(rows: Sequence[Tree]) -> LogValue:
    """Rows of numbers as floats, with NaN for each None, as a table has in its blank cells."""
    present = _from_rows([row for row in rows if row is not None])
    if not isinstance(present, ARRAYS) or present.dtype.kind not in "biuf":
        return Opaque("rows of mixed types")
    dtype = present.dtype if present.dtype.kind == "f" else np.float64
    values = np.full((len(rows), *present.shape[1:]), np.nan, dtype)
    values[[row is not None for row in rows]] = present[:]
    return values


def _gather(rows: Sequence[dict[Any, Tree]], name: Any) -> Tree:
    if is_gym_timeout(as_text(name)):
        return [row.get(name, False) for row in rows]
    try:
        return list(map(itemgetter(name), rows))
    except KeyError:
        if may_be_blank(as_text(name)):
            return [row.get(name) for row in rows]
        return Opaque("a value in only some of the rows")


def _stack(rows: Sequence[Tree]) -> LogValue:
    first = rows[0] if rows else None
    if isinstance(first, np.ndarray) and first.nbytes >= _LARGE_ROW and first.dtype.kind in "biufc":
        kinds = {(getattr(row, "shape", None), getattr(row, "dtype", None)) for row in rows}
        if len(kinds) == 1:  # Stacking all the frames at once would hold them in memory twice.
            shape = (len(rows), *first.shape)
            return _from_array(Computed(shape, first.dtype, lambda a, b: np.stack(rows[a:b])))
    try:
        stacked: Values = np.array(rows)
    except ValueError:
        return RAGGED
    if stacked.dtype.kind in "US":  # NumPy has made text of any numbers, and cut trailing NULs.
        if stacked.dtype.kind == "U":
            check_text(stacked)
        return _text(np.array(rows, object)) if _all_text(rows) else Opaque("rows of mixed types")
    if stacked.dtype == object:
        return Opaque("rows that are not plain numbers")
    return _from_array(stacked)


def _all_text(value: Tree) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_all_text, value))
    return np.asarray(value).dtype.kind in "US"
