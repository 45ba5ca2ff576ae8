"""From arrays to the steps of episodes: their ends, and the values after them."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from rollstore.episode import FLAGS, NEXT, Bools, Field, Schema, Values, under
from rollstore.errors import EpisodeError
from rollstore.given.arrays import fitted

# Steps with one of these, and without `terminated`, would quietly never end.
_OTHER_FLAGS = ("done", "dones", "terminal", "terminals", "is_last", "is_terminal")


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

    def fitted(self, fields: Schema) -> "Steps":
        """With the types of these fields. Any other field keeps its own."""
        types = {**self.fields, **fields}
        return Steps(*({n: fitted(n, v, types[n]) for n, v in group.items()} for group in self))


def whole_episode(arrays: Mapping[str, Values], kept: Collection[str] = ()) -> Steps:
    """A field may have T+1 rows, or a `next_` twin. Twins named in `kept` are ordinary fields."""
    length = min(_rows(arrays).values())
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


def fragment(arrays: Mapping[str, Values], kept: Collection[str] = ()) -> list[Steps]:
    """Consecutive steps of one environment, cut after each row that has a flag set."""
    rows = _rows(arrays)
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
    stops = (np.flatnonzero((data["terminated"] | data["truncated"])[:-1]) + 1).tolist()
    pieces = []
    for start, stop in zip([0, *stops], [*stops, length], strict=True):
        for name, values in following.items() if stop > start + 1 else ():
            require_same(name, values[start : stop - 1], data[name][start + 1 : stop])
        pieces.append(
            Steps(
                {name: values[start:stop] for name, values in data.items()},
                {name: values[stop - 1 : stop] for name, values in following.items()},
            )
        )
    return pieces


def require_same(name: str, promised: Values, found: Values) -> None:
    """Next values are not kept twice, so they have to be the next rows."""
    if not np.array_equal(promised, found, equal_nan=found.dtype.kind in "fc"):
        raise EpisodeError(
            f"A step's '{NEXT}{name}' is not the '{name}' of the step after it. If the episode "
            "ended there, set 'terminated' or 'truncated' on its last step. If the two really "
            f"differ, give '{NEXT}{name}' another name."
        )


def _rows(arrays: Mapping[str, Values]) -> dict[str, int]:
    if not arrays:
        raise EpisodeError("There are no fields. Give a dict of arrays or tensors.")
    for name, values in arrays.items():
        if not values.ndim or not values.size:
            raise EpisodeError(
                f"'{name}' has shape {values.shape}. Give it a row for each step, and at least one."
            )
    return {name: len(values) for name, values in arrays.items()}


def _flags(arrays: Mapping[str, Values], length: int) -> dict[str, Bools]:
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
        for name in filter(arrays.__contains__, _OTHER_FLAGS):
            raise EpisodeError(
                f"'{name}' does not end an episode. Call it 'terminated', and give 'truncated' "
                "for time limits."
            )
    return flags
