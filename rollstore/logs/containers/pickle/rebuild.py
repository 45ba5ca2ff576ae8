"""Turning the inert records of a pickle into a tree."""

import re
from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np

from rollstore.episode import Values
from rollstore.logs.containers.pickle.inert import Latin1, Record
from rollstore.logs.tree import Opaque, Tree, check_text

_PLAIN = frozenset({int, float, complex, bool, str, bytes, bytearray, type(None)})
_CYCLE = Opaque("a reference to its own container")
_OLD_NAMES = {"numpy.core.": "numpy._core.", "__builtin__.": "builtins.", "copy_reg.": "copyreg."}


class Rebuilder:
    """Builds a tree from what `InertUnpickler` gives.

    Arrays become views of the pickle's own bytes, after their sizes are checked.
    """

    def __init__(self, more: Mapping[str, Callable[[Record], Tree]]) -> None:
        """Take `more` builders than the built-in ones, each under a full name or a package."""
        self._named = {name: build.__get__(self) for name, build in _BUILDERS.items()} | dict(more)
        # By type. Those for records are added as they are met.
        self._builders: dict[type, Callable[[Any], Tree]] = dict.fromkeys(
            (list, tuple), self._items
        )
        self._done: dict[int, Tree] = {}  # By the id of the value.
        self._kept: list[Any] = []  # Those values, so that their ids cannot be reused.
        # The dtype for each pickled dtype's id, shape and size that have proved to agree. The steps
        # of a log have few.
        self._checked: dict[tuple[int, tuple[int, ...], int], np.dtype[Any]] = {}

    def whole_tree(self, root: Any) -> Tree:
        """The tree for a pickle, after which its records are let go."""
        try:
            return self.tree(root)
        finally:  # The builders refer to `self`, so it lasts until the garbage collector runs.
            self._done.clear()
            self._kept.clear()
            self._checked.clear()

    def tree(self, value: Any) -> Tree:
        """The tree for a value. One that the pickle refers to twice is built once."""
        if type(value) in _PLAIN:
            return value
        key, done = id(value), self._done
        if key not in done:
            self._kept.append(value)
            done[key] = _CYCLE  # What it finds if it contains itself.
            done[key] = self._builders.get(type(value), self._convert)(value)
        return done[key]

    def raw(self, value: Any) -> bytes | bytearray | memoryview:
        """The bytes of an array's data, which older protocols hold as text."""
        if isinstance(value, (bytes, bytearray)):
            return value
        data = self.tree(value)
        if isinstance(data, str):
            return data.encode("latin1")
        if isinstance(data, bytes | bytearray | memoryview):
            return data
        raise ValueError("an array's data is not bytes")

    def _convert(self, value: Any) -> Tree:
        if isinstance(value, Record):
            name = value.name
            for old, new in _OLD_NAMES.items():
                name = name.replace(old, new)
            for_package = self._named.get(name.partition(".")[0], self._object)
            build = self._builders[type(value)] = self._named.get(name, for_package)
            return build(value)
        if isinstance(value, dict):
            return self._mapping(value.items())
        if isinstance(value, Latin1):
            return value.decode("latin1")
        if isinstance(value, memoryview):
            return value
        return Opaque("a class or function" if isinstance(value, type) else "a set")

    def _items(self, items: list[Any] | tuple[Any, ...]) -> Tree:
        if _PLAIN.issuperset(map(type, items)):
            return items
        return type(items)([item if type(item) in _PLAIN else self.tree(item) for item in items])

    def _mapping(self, pairs: Any) -> dict[Any, Tree]:
        return {self._key(key): self.tree(value) for key, value in pairs}

    def _key(self, key: Any) -> Any:
        if isinstance(key, Record) and isinstance(self.tree(key), Opaque):
            return f"{key.name}{self.tree(key.args)}"  # Such as a member of an enum.
        rebuilt = self.tree(key)
        return rebuilt if isinstance(rebuilt, str | bytes | int) else str(rebuilt)

    def _object(self, record: Record) -> Tree:
        """An unknown class is read as its items, its attributes or its arguments."""
        if record.pairs:
            return self._mapping(record.pairs)
        if record.elements:
            return self.tree(record.elements)
        state = record.state
        if isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], dict):
            state = {**(state[0] if isinstance(state[0], dict) else {}), **state[1]}  # __slots__
        if isinstance(state, dict):
            return self._mapping(state.items())
        if record.args and not record.called:
            return self.tree(record.args)  # A named tuple.
        return Opaque(f"a {record.name} object")

    def _dict(self, record: Record) -> Tree:
        older = record.args[0] if record.args and isinstance(record.args[0], list) else []
        return self._mapping([*older, *(record.pairs or ())])

    def _deque(self, record: Record) -> Tree:
        older = record.args[0] if record.args else []
        return self.tree([*older, *(record.elements or ())])

    def _reconstructor(self, record: Record) -> Tree:
        """How protocols 0 and 1 make objects. The last argument is a dict, list or tuple base."""
        base = record.args[2]
        return self.tree(base) if base else self._object(record)

    def _bytes(self, record: Record) -> Tree:
        data = self.raw(record.args[0]) if record.args else b""
        return memoryview(data) if isinstance(data, Latin1) else data

    def _complex(self, record: Record) -> Tree:
        return complex(*record.args)

    def _dtype(self, record: Record) -> np.dtype[Any] | Opaque:
        """A dtype, built from a checked description. The pickled flags are never trusted."""
        code = record.args[0]
        _, order, subarray, names, fields, itemsize, *_ = record.state
        if re.fullmatch(r"[biufcSU][0-9]+", code) and order in ("<", ">", "|", "="):
            return np.dtype(f"{order}{code}")
        if code.startswith("O"):
            return np.dtype(object)
        if subarray is not None:
            base = self.tree(subarray[0])
            if _is_plain_dtype(base):
                return np.dtype((base, subarray[1]))
        if names:
            kinds = [self.tree(fields[name][0]) for name in names]
            if all(map(_is_plain_dtype, kinds)):
                offsets = [fields[name][1] for name in names]
                return np.dtype(
                    {"names": names, "formats": kinds, "offsets": offsets, "itemsize": itemsize}
                )
        return Opaque(f"an array of dtype {code}")

    def _array(self, record: Record) -> Tree:
        shape, dtype, fortran, data = record.state[-4:]
        return self._values(data, dtype, shape, "F" if fortran else "C")

    def _buffer_array(self, record: Record) -> Tree:
        data, dtype, shape, order, *axes = record.args
        if order == "K" and axes:  # Contiguous, with its axes in some other order.
            values = self._values(data, dtype, shape, "C")
            return values if isinstance(values, Opaque) else values.transpose(axes[0])
        return self._values(data, dtype, shape, order)

    def _scalar(self, record: Record) -> Tree:
        values = self._values(record.args[1], record.args[0], (), "C")
        return values if isinstance(values, Opaque) else values[()]

    def _values(self, data: Any, described: Any, shape: Any, order: Any) -> Values | Opaque:
        if type(data) in (bytes, bytearray) and type(shape) is tuple:
            known = self._checked.get((id(described), shape, len(data)))
            if known is not None:
                return np.ndarray(shape, known, data, 0, None, order)
        dtype = self.tree(described)
        shape = shape if _PLAIN.issuperset(map(type, shape)) else self.tree(shape)
        if isinstance(dtype, Opaque):
            return dtype
        if not isinstance(dtype, np.dtype) or (shape and min(shape) < 0):
            raise ValueError("an array has no valid dtype and shape")
        if dtype.hasobject:
            return np.fromiter(self.tree(data), object).reshape(shape)
        raw = self.raw(data)
        if len(raw) != prod(shape) * dtype.itemsize:
            raise ValueError(f"an array of shape {shape} and dtype {dtype} has {len(raw)} bytes")
        if not len(raw):
            return np.zeros(shape, dtype)
        values: Values = np.ndarray(shape, dtype, raw, 0, None, order)
        if dtype.kind == "U":
            check_text(values)
        else:
            self._checked[id(described), tuple(shape), len(raw)] = dtype
        return values


def _is_plain_dtype(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and not dtype.hasobject


_BUILDERS: dict[str, Callable[[Rebuilder, Record], Tree]] = {
    "numpy.dtype": Rebuilder._dtype,
    "numpy._core.multiarray._reconstruct": Rebuilder._array,
    "numpy._core.multiarray.scalar": Rebuilder._scalar,
    "numpy._core.numeric._frombuffer": Rebuilder._buffer_array,
    "collections.OrderedDict": Rebuilder._dict,
    "collections.defaultdict": Rebuilder._dict,
    "collections.deque": Rebuilder._deque,
    "copyreg._reconstructor": Rebuilder._reconstructor,
    "_codecs.encode": Rebuilder._bytes,
    "builtins.bytes": Rebuilder._bytes,
    "builtins.bytearray": Rebuilder._bytes,
    "builtins.complex": Rebuilder._complex,
}
