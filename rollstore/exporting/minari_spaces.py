"""Gymnasium spaces for columns, as Minari writes them in JSON."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rollstore.episode import Field, under
from rollstore.errors import UsageError
from rollstore.exporting.column import ExportColumn

_MOST_CHOICES = 1 << 31  # Integer actions from 0 up to this are Discrete. Others are a Box.


def space_of(key: str, columns: Mapping[str, ExportColumn]) -> dict[str, Any]:
    """The space of one column, or of all those nested under `key`."""
    if key not in columns:
        names = {k.removeprefix(f"{key}.").partition(".")[0] for k in columns if under(k, key)}
        inner = {name: space_of(f"{key}.{name}", columns) for name in sorted(names)}
        items = [f"_index_{number}" for number in range(len(inner))]
        if inner.keys() == set(items):  # The names that Minari gives to a tuple's items.
            return {"type": "Tuple", "subspaces": [inner[name] for name in items]}
        return {"type": "Dict", "subspaces": inner}
    column = columns[key]
    kind, shape = column.field.numpy_dtype.kind, column.field.shape
    if kind == "c" or (column.is_text and shape):
        raise UsageError(
            f"Minari needs a Gymnasium space for '{key}', and there is none for {column.field}. "
            "Export as npz or zarr2."
        )
    if column.is_text:
        return _text(column)
    if under(key, "actions") and kind in "iu" and not shape:
        extremes = [int(x) for block in column.scan() for x in (block.min(), block.max())]
        if min(extremes) >= 0 and max(extremes) < _MOST_CHOICES:
            return {"type": "Discrete", "dtype": "int64", "start": 0, "n": max(extremes) + 1}
    return _box(column.field)


def _text(column: ExportColumn) -> dict[str, Any]:
    longest = 0
    characters: set[str] = set()
    for text in column.texts():
        longest = max(longest, len(text))
        characters.update(text)
    charset = "".join(sorted(characters))
    return {"type": "Text", "min_length": 0, "max_length": longest, "charset": charset}


def _box(field: Field) -> dict[str, Any]:
    """A Box as wide as the dtype, because the data does not show the environment's bounds."""
    dtype = field.numpy_dtype
    bounds: tuple[float, float] = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
    if dtype.kind in "iu":
        bounds = np.iinfo(dtype).min, np.iinfo(dtype).max
    low, high = (np.full(field.shape, bound, dtype).tolist() for bound in bounds)
    return {"type": "Box", "dtype": field.dtype, "shape": field.shape, "low": low, "high": high}
