"""Making given steps fit a buffer's fields, without changing a value."""

import numpy as np

from rollstore.episode import NEXT, Field, Schema, Values
from rollstore.errors import UsageError, listing
from rollstore.given import Steps, as_array, leaves

_WIDEST = {"b": 1, "i": 8, "u": 8, "f": 8, "c": 16}


def arrays_of(given: object, fields: Schema) -> dict[str, Values]:
    arrays = {}
    for name, value in leaves(given):
        array = as_array(name, value)
        if array.itemsize > _WIDEST.get(array.dtype.kind, -1):
            raise UsageError(
                f"A buffer holds numbers, and '{name}' is {array.dtype}. Leave it out."
            )
        if _is_plain(value):  # Python's numbers have no dtype, so they take the field's.
            field = fields.get(name) or fields.get(name.removeprefix(NEXT))
            if field and field.numpy_dtype.kind == "f":
                array = array.astype(field.dtype)
            elif not field and name == "reward":
                array = array.astype(np.float64)
        arrays[name] = array
    return arrays


def schema_of(steps: Steps) -> dict[str, Field]:
    return {name: Field.of(steps.data[name]) for name in sorted(steps.data)}


def conformed(steps: Steps, fields: Schema) -> Steps:
    if steps.data.keys() != fields.keys():
        raise UsageError(
            f"The buffer has the fields {listing(fields, 40)}, and these steps have "
            f"{listing(sorted(steps.data), 40)}. Give the same fields every time."
        )
    data, final = (
        {name: _cast(name, values, fields[name]) for name, values in group.items()}
        for group in steps
    )
    return Steps(data, final)


def _is_plain(value: object) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return type(value) in (int, float)


def _cast(name: str, values: Values, field: Field) -> Values:
    if values.shape[1:] == field.shape:
        if values.dtype == field.dtype:
            return values
        if values.dtype.kind != "c":
            with np.errstate(invalid="ignore", over="ignore"):
                cast = values.astype(field.dtype)
                back = cast.real.astype(values.dtype)
            if all(np.array_equal(each, values, equal_nan=True) for each in (cast, back)):
                return cast
    raise UsageError(
        f"The buffer holds '{name}' as {field}, and these steps have {Field.of(values)}, which "
        "does not fit without loss. Give it the same shape and dtype every time."
    )
