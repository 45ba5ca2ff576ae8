"""The order of `(s, a, r, s', done)` tuples. Only what the data confirms is accepted."""

from itertools import permutations
from typing import Any

import numpy as np

from rollstore.episode import Bools, Values
from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, flat_rows, is_text
from rollstore.logs.compare import MOST_BREAKS, mismatches
from rollstore.logs.layouts.helpers.columns import flatten
from rollstore.logs.tree import Opaque

_SAMPLE = 5000  # Every pair of positions is tried, so only on this many tuples.
_FLAG_SAMPLE = 64  # Any rows show a dtype and a shape, so only a few are read.
# A state changes at this share of steps or more. Values that seldom change follow on from each
# other whatever they mean.
_FEWEST_CHANGES = 0.2
_FEWEST_FLAGS_AT_BREAKS = 0.9  # The share of an end flag's set rows at which the states break off.
_MOST_DONE = 0.5  # A bool that is set at this share of steps or more is not taken for `done`.


def infer_order(tuples: list[Any]) -> dict[str, int]:
    """The position of each role in the tuples. They are refused unless just one order fits."""
    sample = tuples[:_SAMPLE]
    width = len(tuples[0])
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
        if "done" in flag:
            ended = binary[flag["done"]]
        elif "not_done" in flag:
            ended = ~binary[flag["not_done"]]
        else:
            ended = np.zeros(len(sample), bool)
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


def _is_scalar(value: Any) -> bool:
    return isinstance(value, ARRAYS) and not is_text(value) and value.shape[1:] in ((), (1,))


def _breaks(states: dict[str, Any], following: dict[str, Any], rows: int) -> Bools | None:
    """Where the next state is not the next tuple's state. None if they cannot be such a pair."""
    if not states or states.keys() != following.keys():
        return None
    pairs = [(following[key], states[key]) for key in states]
    arrays = all(isinstance(a, ARRAYS) and isinstance(b, ARRAYS) for a, b in pairs)
    if not arrays or any(a.shape != b.shape or is_text(a) for a, b in pairs):
        return None
    seldom_changes = mismatches(pairs, rows, shift=0).mean() < _FEWEST_CHANGES
    if seldom_changes or all(_is_flag(b[:_FLAG_SAMPLE]) for _, b in pairs):
        return None
    return mismatches(pairs, rows, shift=1)


def _is_flag(rows: Values) -> bool:
    return rows.dtype == bool and flat_rows(rows).shape[1] == 1


def _find_flag(
    flags: dict[int, Bools], scalars: dict[int, Values], breaks: Bools
) -> dict[str, int]:
    """The role and position of the flag that is set where the states break off, if there is one."""
    at_end = np.append(breaks[:-1], True)
    found = [
        (scalars[position].dtype == bool, position, role)
        for position, values in flags.items()
        for role, ended in (("done", values), ("not_done", ~values))
        if ended.any() and at_end[ended].mean() >= _FEWEST_FLAGS_AT_BREAKS
    ]
    if not found:  # No episode ends here, or the resets were recorded. The type is all there is.
        bools = [i for i in flags if scalars[i].dtype == bool and flags[i].mean() < _MOST_DONE]
        return {"done": bools[0]} if len(bools) == 1 else {}
    # A sparse reward may be set at the breaks too, so a bool wins, and then the later position.
    _, position, role = max(found)
    return {role: position}


def _action_and_reward(rest: list[int], scalars: dict[int, Values]) -> dict[str, int] | None:
    """Which of the remaining positions are the action and the reward. None if it is unclear."""
    if len(rest) == 1 and (rest[0] not in scalars or scalars[rest[0]].dtype.kind in "iu"):
        return {"action": rest[0]}
    if len(rest) != 2 or any(i in scalars and scalars[i].dtype == bool for i in rest):
        return None
    first, second = rest
    if second not in scalars:
        return {"action": second, "reward": first} if first in scalars else None
    # The action comes first by custom, unless the types suggest the reverse.
    if first in scalars and scalars[first].dtype.kind == "f" and scalars[second].dtype.kind == "i":
        return None
    return {"action": first, "reward": second}


def _describe(item: Any) -> str:
    if isinstance(item, ARRAYS):
        return f"{item.dtype} {item.shape}"
    return item.what if isinstance(item, Opaque) else type(item).__name__
