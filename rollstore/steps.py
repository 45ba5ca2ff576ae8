"""Checking and converting the steps that a program hands to a writer or a buffer."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rollstore.episode import FLAGS, NEXT, Bools, Camera, Field, Schema, Values, under
from rollstore.errors import EpisodeError

# Steps with one of these, and without `terminated`, would quietly never end.
_OTHER_FLAGS = ("done", "dones", "terminal", "terminals", "is_last", "is_terminal")
# The widest item, in bytes, that can be stored for each kind of dtype.
_WIDEST = {"b": 1, "i": 8, "u": 8, "f": 8, "c": 16}


class Steps(NamedTuple):
    """Some steps of one episode. Both flags are there, and only the last row may have one set."""

    data: dict[str, Values]
    final: dict[str, Values]  # One row each: the value after the last step.

    @property
    def length(self) -> int:
        return len(self.data["terminated"])

    @property
    def ending(self) -> str | None:
        return next((flag for flag in FLAGS if self.data[flag][-1]), None)

    @property
    def fields(self) -> dict[str, Field]:
        return {name: Field.of(self.data[name]) for name in sorted(self.data)}

    @classmethod
    def joined(cls, pieces: list["Steps"]) -> "Steps":
        """Pieces end to end, with a row of final values for each."""
        if len(pieces) == 1:
            return pieces[0]
        data = {
            name: np.concatenate([each.data[name] for each in pieces]) for name in pieces[0].data
        }
        return cls(data, {n: np.concatenate([p.final[n] for p in pieces]) for n in pieces[0].final})

    def fitted(self, fields: Schema) -> "Steps":
        """These steps, cast to the types of `fields`. Any other field keeps its own."""
        types = fields if self.data.keys() <= fields.keys() else {**self.fields, **fields}
        return Steps(
            data={name: fitted(name, values, types[name]) for name, values in self.data.items()},
            final={name: fitted(name, values, types[name]) for name, values in self.final.items()},
        )


def whole_episode(arrays: Mapping[str, Values], kept: Collection[str] = ()) -> Steps:
    """The steps of exactly one episode.

    A field may have T+1 rows, or a `next_` twin. Twins named in `kept` are ordinary fields.
    """
    length = min(_row_counts(arrays).values())
    longer = {
        name: values
        for name, values in arrays.items()
        if len(values) == length + 1
        and NEXT + name not in arrays
        and not any(under(name, role) for role in ("action", "reward", *FLAGS))
    }
    first, *others = fragment({**arrays, **{n: v[:-1] for n, v in longer.items()}}, kept)
    if others:
        raise EpisodeError(
            f"Row {first.length - 1} of {length} has '{first.ending}' set, and only an episode's "
            "last row may. Add the episodes one at a time."
        )
    return Steps(first.data, first.final | {name: values[-1:] for name, values in longer.items()})


def steps_of(arrays: Mapping[str, Values], kept: Collection[str] = ()) -> Steps:
    """Rows that may be of any episodes, each with its `next_` values as its final ones."""
    rows = _row_counts(arrays)
    if len(set(rows.values())) > 1:
        short, long = min(rows, key=rows.__getitem__), max(rows, key=rows.__getitem__)
        raise EpisodeError(
            f"'{short}' has {rows[short]} rows, and '{long}' has {rows[long]}. Give each field a "
            f"row for each step, and the observations after the steps as '{NEXT}observation'."
        )
    data, length = dict(arrays), min(rows.values())
    if "reward" in data and data["reward"].shape[1:][-1:] == (1,):
        data["reward"] = data["reward"][..., 0]
    data |= _flags(arrays, length)
    twins = [name for name in data if NEXT + name in data and NEXT + name not in kept]
    following = {name: data.pop(NEXT + name) for name in twins}
    return Steps(data, following)


def fragment(arrays: Mapping[str, Values], kept: Collection[str] = ()) -> list[Steps]:
    """Cut consecutive steps of one environment after each row that has a flag set."""
    data, following = steps = steps_of(arrays, kept)
    stops = (np.flatnonzero((data["terminated"] | data["truncated"])[:-1]) + 1).tolist()
    pieces = []
    for start, stop in zip([0, *stops], [*stops, steps.length], strict=True):
        if stop > start + 1:
            for name, values in following.items():
                if not are_same(values[start : stop - 1], data[name][start + 1 : stop]):
                    raise broken_promise(name)
        pieces.append(
            Steps(
                {name: values[start:stop] for name, values in data.items()},
                {name: values[stop - 1 : stop] for name, values in following.items()},
            )
        )
    return pieces


def are_same(one: Values, other: Values) -> bool:
    """Whether two arrays are equal, with NaN equal to itself. That slower test comes second."""
    return np.array_equal(one, other) or (
        other.dtype.kind in "fc" and np.array_equal(one, other, equal_nan=True)
    )


def broken_promise(name: str) -> EpisodeError:
    """The error for `next_` values that differ from the following rows, which alone are kept."""
    return EpisodeError(
        f"A step's '{NEXT}{name}' is not the '{name}' of the step after it. If the episode ended "
        "there, set 'terminated' or 'truncated' on its last step. If the two really differ, give "
        f"'{NEXT}{name}' another name."
    )


def _row_counts(arrays: Mapping[str, Values]) -> dict[str, int]:
    if not arrays:
        raise EpisodeError("There are no fields. Give a dict of arrays or tensors.")
    for name, values in arrays.items():
        if not values.ndim or not values.size:
            raise EpisodeError(
                f"'{name}' has shape {values.shape}. Give it a row for each step, and at least one."
            )
    return {name: len(values) for name, values in arrays.items()}


def _flags(arrays: Mapping[str, Values], length: int) -> dict[str, Bools]:
    """Both end flags as booleans. One that is not given is false throughout."""
    flags = {}
    for name in FLAGS:
        values = arrays.get(name, np.zeros(length, bool))
        flags[name] = values.astype(bool, copy=False).reshape(-1)
        if values.size != length or (
            values.dtype != bool and (values.ravel() != flags[name]).any()
        ):
            raise EpisodeError(
                f"'{name}' must be true or false for each step, and is {values.dtype} "
                f"{values.shape}. Give flags for each agent under another name."
            )
    if "terminated" not in arrays:
        others = [name for name in _OTHER_FLAGS if name in arrays]
        if others:
            raise EpisodeError(
                f"'{others[0]}' does not end an episode. Call it 'terminated', and give "
                "'truncated' for time limits."
            )
    return flags


def leaves(nested: object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of a nested dict, under its dotted name."""
    if not isinstance(nested, Mapping):
        raise EpisodeError(f"Steps are a dict of arrays or tensors, not {nested!r:.80}.")
    for key, value in nested.items():
        if not isinstance(key, str) or not key:
            raise EpisodeError(f"A field is named by text, not by {key!r}.")
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def arrays_of(values: Iterable[tuple[str, Any]], fields: Schema, text: bool) -> dict[str, Values]:
    """Convert named values to arrays of numbers, or also of text if `text` is set.

    The arrays may share the caller's memory, so they must never be written to or kept.
    """
    arrays = {}
    for name, value in values:
        array = as_array(name, value)
        if name in arrays:
            raise EpisodeError(f"'{name}' is given twice: nested, and under its dotted name.")
        if text and array.dtype.kind in "UO" and all(isinstance(x, str) for x in array.flat):
            array = np.frompyfunc(str, 1, 1)(np.array(value, object))
        elif array.itemsize > _WIDEST.get(array.dtype.kind, -1) and not _is_camera(array):
            allowed = "numbers or text" if text else "numbers"
            raise EpisodeError(
                f"'{name}' holds {array.dtype}, and must hold {allowed}. Convert it, or leave it "
                "out."
            )
        elif _is_python_number(value):  # A Python float is stored in the field's dtype.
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
        array = np.asarray(_tensors_to_numpy(value))
    except (ValueError, TypeError, RuntimeError) as error:
        raise EpisodeError(
            f"'{name}' cannot be read as one array: {str(error).rstrip('.')}. Give rows of one "
            "shape, in a dtype that NumPy has."
        ) from None
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        raise EpisodeError(f"'{name}' has masked values, which cannot be kept. Leave it out.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def fitted(name: str, values: Values, field: Field) -> Values:
    """Cast values to a field's dtype. Refuse another shape, or a cast that would lose anything."""
    if values.shape[1:] == field.shape:
        if values.dtype == field.numpy_dtype:
            return values
        if values.dtype.kind in "biuf" and field.numpy_dtype.kind != "O":
            with np.errstate(invalid="ignore", over="ignore"):
                cast = values.astype(field.dtype)
                back = cast.real.astype(values.dtype)
            if all(np.array_equal(each, values, equal_nan=True) for each in (cast, back)):
                return cast
    if _is_camera(values) and Field.of(values) == field:
        return values
    raise EpisodeError(
        f"'{name}' is kept as {field}, and these steps have {Field.of(values)}, which does not fit "
        "without loss. Give it the same shape and dtype every time."
    )


def _is_camera(values: Values) -> bool:
    return isinstance(Field.of(values), Camera)


def _tensors_to_numpy(value: Any) -> Any:
    if hasattr(value, "detach"):  # A torch tensor. This layer does not import torch.
        return value.numpy(force=True)
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        return [_tensors_to_numpy(each) for each in value]
    return value


def _is_python_number(value: object) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return type(value) in (int, float)
