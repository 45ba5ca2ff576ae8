"""From lists, arrays and tensors to the arrays of known fields, without changing a value."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from rollstore.episode import NEXT, Field, Schema, Values
from rollstore.errors import EpisodeError

_WIDEST = {"b": 1, "i": 8, "u": 8, "f": 8, "c": 16}


def leaves(given: object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of a nested dict, under its dotted name."""
    if not isinstance(given, Mapping):
        raise EpisodeError(f"Steps are a dict of arrays or tensors, not {given!r:.80}.")
    for key, value in given.items():
        if not isinstance(key, str) or not key:
            raise EpisodeError(f"A field is named by text, not by {key!r}.")
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def arrays_of(values: Iterable[tuple[str, Any]], fields: Schema, text: bool) -> dict[str, Values]:
    """They may share the caller's memory, so they are never written to or kept."""
    arrays = {}
    for name, value in values:
        array = as_array(name, value)
        if name in arrays:
            raise EpisodeError(f"'{name}' is given twice: nested, and under its dotted name.")
        if text and array.dtype.kind in "UO" and all(isinstance(x, str) for x in array.flat):
            array = np.frompyfunc(str, 1, 1)(np.array(value, object))
        elif array.itemsize > _WIDEST.get(array.dtype.kind, -1):
            raise EpisodeError(
                f"'{name}' holds {array.dtype}, and must hold numbers{' or text' * text}. Convert "
                "it, or leave it out."
            )
        elif _is_plain(value):  # Python's floats have no dtype, so they take the field's.
            field = fields.get(name) or fields.get(name.removeprefix(NEXT))
            if field and array.dtype.kind == field.numpy_dtype.kind == "f":
                with np.errstate(over="ignore"):
                    rounded = array.astype(field.dtype)
                array = rounded if (np.isinf(rounded) == np.isinf(array)).all() else array
            elif not field and name == "reward":
                array = array.astype(np.float64)
        arrays[name] = array
    return arrays


def as_array(name: str, value: Any) -> Values:
    try:
        array = np.asarray(_untensored(value))
    except (ValueError, TypeError, RuntimeError) as error:
        raise EpisodeError(
            f"'{name}' cannot be read as one array: {str(error).rstrip('.')}. Give rows of one "
            "shape, in a dtype that NumPy has."
        ) from None
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        raise EpisodeError(f"'{name}' has masked values, which cannot be kept. Leave it out.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def fitted(name: str, values: Values, field: Field) -> Values:
    if values.shape[1:] == field.shape:
        if values.dtype == field.numpy_dtype:
            return values
        if values.dtype.kind in "biuf" and field.numpy_dtype.kind != "O":
            with np.errstate(invalid="ignore", over="ignore"):
                cast = values.astype(field.dtype)
                back = cast.real.astype(values.dtype)
            if all(np.array_equal(each, values, equal_nan=True) for each in (cast, back)):
                return cast
    raise EpisodeError(
        f"'{name}' is kept as {field}, and these steps have {Field.of(values)}, which does not fit "
        "without loss. Give it the same shape and dtype every time."
    )


def _untensored(value: Any) -> Any:
    if hasattr(value, "detach"):  # A tensor, of which this layer knows nothing more.
        return value.numpy(force=True)
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        return [_untensored(each) for each in value]
    return value


def _is_plain(value: object) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return type(value) in (int, float)
