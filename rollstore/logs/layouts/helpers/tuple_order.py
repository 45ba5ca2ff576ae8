"""The order of `(s, a, r, s', done)` tuples. Only what the data confirms is accepted."""

from itertools import permutations
from typing import Any

import numpy as np

from rollstore.episode import Bools, Values
from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, flat_rows
from rollstore.logs.compare import MOST_BREAKS, mismatches
from rollstore.logs.layouts.helpers.columns import flatten
from rollstore.logs.tree import Opaque

_SAMPLE = 5000


def infer_order(tuples: list[Any]) -> dict[str, int]:
    """The position of each role."""
    sample, width = tuples[:_SAMPLE], len(tuples[0])
    if any(len(each) != width for each in tuples):
        raise SourceError("Its tuples differ in length. Save dicts with named values instead.")
    items = [flatten({"": [each[i] for each in sample]}) for i in range(width)]
    scalars = {i: np.ravel(np.asarray(v[""])) for i, v in enumerate(items) if _is_scalar(v.get(""))}
    binary = {i: values != 0 for i, values in scalars.items() if np.isin(values, (0, 1)).all()}

    readings = []
    for first, second in permutations(range(width), 2):
        breaks = _breaks(items[first], items[second], len(sample))
        if breaks is None:
            continue
        flags = {i: values for i, values in binary.items() if i not in (first, second)}
        flag = _find_flag(flags, scalars, breaks)
        ended = np.zeros(len(sample), bool)
        for role, position in flag.items():
            ended = binary[position] ^ (role == "not_done")
        within = breaks[:-1][~ended[:-1]]
        if len(within) > 1 and within.mean() <= MOST_BREAKS:
            readings.append({"observation": first, "next_observation": second, **flag})
    if len(readings) == 1:
        rest = [i for i in range(width) if i not in readings[0].values()]
        rest = [i for i in rest if items[i].keys() == {""}]  # A dict is the step's info.
        if (others := _action_and_reward(rest, scalars)) is not None:
            return readings[0] | others
    shapes = ", ".join(f"{i} is {_describe(item)}" for i, item in enumerate(tuples[0]))
    raise SourceError(
        f"It holds tuples with no names, whose order the data does not confirm: {shapes}. Give "
        "the positions in a recipe, as in roles.observation = 0 and roles.action = 1."
    )


def _is_scalar(column: Any) -> bool:
    return isinstance(column, ARRAYS) and column.dtype != object and column.shape[1:] in ((), (1,))


def _breaks(states: dict[str, Any], following: dict[str, Any], rows: int) -> Bools | None:
    """Where the next state is not the next tuple's state. None if they cannot be such a pair."""
    if not states or states.keys() != following.keys():
        return None
    pairs = [(following[key], states[key]) for key in states]
    arrays = all(isinstance(a, ARRAYS) and isinstance(b, ARRAYS) for a, b in pairs)
    if not arrays or any(a.shape != b.shape or a.dtype == object for a, b in pairs):
        return None
    # Values that seldom change follow on from each other whatever they mean.
    if mismatches(pairs, rows, shift=0).mean() < 0.2 or all(_is_flag(b[:64]) for _, b in pairs):
        return None
    return mismatches(pairs, rows, shift=1)


def _is_flag(rows: Values) -> bool:
    return rows.dtype == bool and flat_rows(rows).shape[1] == 1


def _find_flag(
    flags: dict[int, Bools], scalars: dict[int, Values], breaks: Bools
) -> dict[str, int]:
    """The column that is set where the states break off. A sparse reward may be so too."""
    at_end = np.append(breaks[:-1], True)
    found = [
        (scalars[position].dtype == bool, position, role)
        for position, values in flags.items()
        for role, ended in (("done", values), ("not_done", ~values))
        if ended.any() and at_end[ended].mean() >= 0.9
    ]
    if not found:  # No episode ends here, or the resets were recorded. The type is all there is.
        bools = [i for i in flags if scalars[i].dtype == bool and flags[i].mean() < 0.5]
        return {"done": bools[0]} if len(bools) == 1 else {}
    _, position, role = max(found)
    return {role: position}


def _action_and_reward(rest: list[int], scalars: dict[int, Values]) -> dict[str, int] | None:
    if len(rest) == 1 and (rest[0] not in scalars or scalars[rest[0]].dtype.kind in "iu"):
        return {"action": rest[0]}
    if len(rest) != 2 or any(i in scalars and scalars[i].dtype == bool for i in rest):
        return None
    first, second = rest
    if second not in scalars:
        return {"action": second, "reward": first} if first in scalars else None
    # The action comes first by custom, unless the types suggest the reverse.
    reversed_types = first in scalars and (
        scalars[first].dtype.kind,
        scalars[second].dtype.kind,
    ) == ("f", "i")
    return None if reversed_types else {"action": first, "reward": second}


def _describe(item: Any) -> str:
    if isinstance(item, ARRAYS):
        return f"{item.dtype} {item.shape}"
    return item.what if isinstance(item, Opaque) else type(item).__name__
