"""The order of `(s, a, r, s', done)` tuples. Only what the data confirms is accepted.

The states are the two positions that follow on from each other, and the flags are those that are
set where the states break off. A refusal spells out the recipes for the likeliest orders.
"""

from itertools import permutations
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

from rollstore.episode import Bools, Values
from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, flat_rows, is_text
from rollstore.logs.compare import MOST_BREAKS, mismatches
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import LogValue, flatten
from rollstore.logs.tree import Opaque

Order = dict[str, int]  # The position of each role.

_SAMPLE = 5000  # Every pair of positions is tried, so only on this many tuples.
_FLAG_SAMPLE = 64  # Any rows show a dtype and a shape, so only a few are read.
# A state changes at this share of steps or more. Values that seldom change follow on from each
# other whatever they mean.
_FEWEST_CHANGES = 0.2
_FEWEST_FLAGS_AT_BREAKS = 0.9  # The share of an end flag's set rows at which the states break off.
_MOST_DONE = 0.5  # Without such breaks, a flag that is set this often is not taken for `done`.
_MOST_ORDERS_SHOWN = 3
_POSITION = attrgetter("position")


class _Flag(NamedTuple):
    position: int
    role: str  # "done" or "not_done".
    ended: Bools


class _Reading(NamedTuple):
    orders: list[Order]  # The likeliest comes first.
    breaks_off: bool  # Whether the states often break off within episodes, as shuffled ones do.
    follows: bool  # Whether they follow on from each other, and change enough for that to count.
    settled: bool  # Whether the first order can be taken. Any others are then offered in a warning.


class _Parts:
    """What each position holds in some tuples. `scalars` have one number a step."""

    def __init__(self, tuples: list[Any]) -> None:
        self.rows = len(tuples)
        self.values = [_column(tuples, i) for i in range(len(tuples[0]))]
        arrays: dict[int, Any] = {i: values.get("") for i, values in enumerate(self.values)}
        self.scalars = {i: np.ravel(np.asarray(a)) for i, a in arrays.items() if _is_scalar(a)}
        self.binary = {i: v != 0 for i, v in self.scalars.items() if np.isin(v, (0, 1)).all()}
        self.bools = {i for i, values in self.scalars.items() if values.dtype == bool}

    def kind(self, position: int) -> str:
        return self.scalars[position].dtype.kind if position in self.scalars else "none"


def infer_order(tuples: list[Any], layout: str, findings: Findings) -> Order:
    """The position of each role in the tuples. They are refused unless just one order fits.

    `layout` is the one that they have if each is a step.
    """
    if len(set(map(len, tuples))) > 1:
        raise SourceError("Its tuples differ in length. Save dicts with named values instead.")
    parts = _sample(tuples)
    key = findings.settings.get("read", {}).get("key")
    settings = [] if key is None else [f'read.key = "{key}"']
    if parts.scalars:  # Otherwise they may be whole episodes, or steps of several environments.
        settings = [*settings, f'read.layout = "{layout}"']
    pairs = [pair for pair in permutations(range(len(tuples[0])), 2) if _are_alike(parts, *pair)]
    readings = {pair: _reading(parts, pair) for pair in pairs}
    following = [pair for pair in pairs if readings[pair].follows]
    # Where episodes are short, two flags can seem to follow on from each other.
    following = [pair for pair in following if not set(pair) <= set(parts.binary)] or following
    if len(following) == 1 and readings[following[0]].settled:
        order, *others = readings[following[0]].orders
        if others:
            findings.doubt(
                f"Its tuples were read as {_spell(order)}, which the data does not prove. "
                + _advice(others, settings)
            )
        return order
    # So can an action, a reward or a flag. By custom the state comes first.
    following = [pair for pair in following if 0 in pair or not set(pair) <= set(parts.scalars)]
    if following:
        orders = [order for pair in following for order in readings[pair].orders]
        advice = _advice(orders, settings)
    else:
        # A discrete action can look like a discrete state, and it is more often second.
        twins = [pair for pair in pairs if pair[0] == 0]
        twins.sort(key=lambda pair: (readings[pair].breaks_off, pair[1] == 1, pair[1] != 3))
        kept = [*settings, 'cut.next_observation = "keep"']  # The tuples may be shuffled.
        offers = [
            _advice(readings[pair].orders, kept if readings[pair].breaks_off else settings)
            for pair in twins[:1]
        ]
        advice = " ".join([*offers, _advice(_reading(parts, (0,)).orders[:2], settings)])
    shapes = ", ".join(f"{i} is {_describe(item)}" for i, item in enumerate(tuples[0]))
    raise SourceError(
        f"It holds tuples with no names, whose order the data does not confirm: {shapes}. "
        f"{advice} For another order, change the positions."
    )


def _advice(orders: list[Order], settings: list[str]) -> str:
    sentences = []
    for order in orders[:_MOST_ORDERS_SHOWN]:
        lines = [f"roles.{role} = {order[role]}" for role in sorted(order, key=order.__getitem__)]
        sentences.append(f"For {_spell(order)}, a recipe needs {', '.join(lines + settings)}.")
    return " ".join(sentences)


def _spell(order: Order) -> str:
    roles = {position: role for role, position in order.items()}
    return f"({', '.join(roles.get(i, '_') for i in range(max(roles) + 1))})"


def _column(tuples: list[Any], position: int) -> dict[str, LogValue]:
    return flatten({"": list(map(itemgetter(position), tuples))})


def _sample(tuples: list[Any]) -> _Parts:
    """The first tuples, up to where each flag has changed if it ever does."""
    parts = _Parts(tuples[:_SAMPLE])
    rows = parts.rows
    for position, values in parts.binary.items():
        if len(tuples) > _SAMPLE and (values == values[0]).all():
            whole: Any = _column(tuples, position).get("")
            if _is_scalar(whole):
                rows = max(rows, int(np.argmax(np.ravel(whole) != values[0])) + 2)
    return parts if rows == parts.rows else _Parts(tuples[:rows])


def _is_scalar(value: Any) -> bool:
    shapes = ((), (1,), (1, 1))
    return isinstance(value, ARRAYS) and not is_text(value) and value.shape[1:] in shapes


def _twins(parts: _Parts, first: int, second: int) -> list[tuple[Any, Any]]:
    return [(parts.values[second][key], state) for key, state in parts.values[first].items()]


def _are_alike(parts: _Parts, first: int, second: int) -> bool:
    """Whether two positions have the shapes of a state and the next state."""
    if not parts.values[first] or parts.values[first].keys() != parts.values[second].keys():
        return False
    pairs = _twins(parts, first, second)
    arrays = all(isinstance(a, ARRAYS) and isinstance(b, ARRAYS) for a, b in pairs)
    if not arrays or any(a.shape != b.shape or is_text(a) or is_text(b) for a, b in pairs):
        return False
    return not any(all(_is_flag(pair[i][:_FLAG_SAMPLE]) for pair in pairs) for i in (0, 1))


def _is_flag(rows: Values) -> bool:
    return rows.dtype == bool and flat_rows(rows).shape[1] == 1


def _reading(parts: _Parts, states: tuple[int, ...]) -> _Reading:
    """The orders in which the observation, and the next one if any, have these positions."""
    twins = _twins(parts, *states) if len(states) == 2 else []
    breaks = mismatches(twins, parts.rows, shift=1)
    # A dict is the step's info.
    rest = [i for i, values in enumerate(parts.values) if i not in states and set(values) == {""}]
    possible = _possible_flags(parts, rest, breaks)
    flags = _choose_flags(parts, rest, possible, states[-1])
    ended = _ended(parts, flags)
    follows = (~ended[:-1]).sum() > 1 and not _breaks_off(breaks, ended)
    follows = follows and mismatches(twins, parts.rows, shift=0).mean() >= _FEWEST_CHANGES

    rest = [i for i in rest if i not in map(_POSITION, flags)]
    choices = _action_and_reward(parts, rest)
    settled = len(choices) == 1 and len(choices[0]) == len(rest) and "action" in choices[0]
    settled = settled and parts.bools.isdisjoint(rest)
    settled = settled and (len(rest) == 1 or choices[0]["reward"] in parts.scalars)
    named = dict(zip(("observation", "next_observation"), states, strict=False))
    if settled:
        orders = [choices[0] | each for each in _flag_roles(flags, ended | breaks)]
        orders += _with_flag_as_reward(parts, choices[0], flags, possible, breaks)
    else:
        likely = [_likely_flag(parts, i, breaks) for i in reversed(rest[2:]) if i in parts.binary]
        flags = sorted(flags + likely[: 2 - len(flags)], key=_POSITION)
        ended = _ended(parts, flags)
        choices = _action_and_reward(parts, [i for i in rest if i not in map(_POSITION, flags)])
        orders = [one | each for each in _flag_roles(flags, ended | breaks) for one in choices]
    orders = [named | order for order in orders]
    return _Reading(orders, _breaks_off(breaks, ended), bool(follows), settled)


def _ended(parts: _Parts, flags: list[_Flag]) -> Bools:
    return np.asarray(np.any([np.zeros(parts.rows, bool), *(f.ended for f in flags)], axis=0))


def _breaks_off(breaks: Bools, ended: Bools) -> bool:
    within = breaks[:-1][~ended[:-1]]
    return bool(within.sum() > MOST_BREAKS * len(within))


def _possible_flags(parts: _Parts, rest: list[int], breaks: Bools) -> list[_Flag]:
    """The positions that are set only where the states break off, or that never change."""
    at_end = np.append(breaks[:-1], True)
    flags = [
        _Flag(i, role, ended)
        for i in rest
        if i in parts.binary
        for role, ended in (("done", parts.binary[i]), ("not_done", ~parts.binary[i]))
    ]
    fitting = [
        flag
        for flag in flags
        if not flag.ended.any()
        or (at_end[flag.ended].mean() >= _FEWEST_FLAGS_AT_BREAKS and not flag.ended.all())
    ]
    if not any(flag.ended[:-1].any() for flag in fitting):
        # No episode ends here, or the resets were recorded. The type is all there is.
        typed = (f for f in flags if f.position in parts.bools and f.role == "done")
        fitting += [flag for flag in typed if flag.ended.mean() < _MOST_DONE]
    # Rewards that are all 0 or all 1 are no flag, if a later position could be the real one.
    unproven = {flag.position for flag in flags} - {flag.position for flag in fitting}
    fitting = [
        flag
        for flag in fitting
        if flag.ended.any() or flag.position in parts.bools or flag.position > max(unproven | {-1})
    ]
    fitting.sort(key=lambda flag: -flag.ended.sum())  # Of a position's two roles, the rarer wins.
    return list({flag.position: flag for flag in fitting}.values())


def _choose_flags(parts: _Parts, rest: list[int], possible: list[_Flag], last: int) -> list[_Flag]:
    """One or two of the possible flags, in their order. An action and a reward are left over.

    A reward that is sparse or constant looks like a flag too. So a bool wins, and then a position
    after the `last` state.
    """
    bools = sum(flag.position in parts.bools for flag in possible)
    count = min(max(len(rest) - 2, bools), 2)
    if not count:
        possible, count = [flag for flag in possible if flag.ended.any()], 1

    def rank(flag: _Flag) -> tuple[int, ...]:
        alone_and_set = count == 1 and bool(flag.ended.any())
        return flag.position in parts.bools, flag.position > last, alone_and_set, flag.position

    return sorted(sorted(possible, key=rank)[-count:], key=_POSITION)


def _flag_roles(flags: list[_Flag], ends: Bools) -> list[Order]:
    """The roles of the flags, followed by the other roles that the episodes' lengths leave open.

    Gymnasium's `terminated` comes before its `truncated`. A time limit shows itself by ending only
    the longest episodes.
    """
    if len(flags) < 2:
        return [{flag.role: flag.position for flag in flags}]
    rows = np.flatnonzero(ends)
    lengths = np.diff(rows, prepend=-1)
    early = np.zeros(len(ends), bool)
    early[rows[1:]] = lengths[1:] < lengths.max(initial=0)  # The first may have lost its start.
    inner, outer = sorted(flags, key=lambda flag: int(flag.ended.sum()))
    inverted = "not_done" in (inner.role, outer.role)
    if (inverted or inner.ended.any()) and outer.ended[inner.ended].all():
        alone = {outer.role: outer.position}
        if inner.role == "not_done" or (inner.ended == outer.ended).all():
            return [alone]
        causes = [alone | {cause: inner.position} for cause in ("terminated", "truncated")]
        if early[inner.ended].any() == early[outer.ended & ~inner.ended].any():
            return [alone, *causes]
        return causes[:1] if early[inner.ended].any() else causes[1:]
    if inverted:  # A mask is 0 where the episode terminates, so the other flag is the time limit's.
        mask, other = sorted(flags, key=lambda flag: flag.role == "done")
        beside = {"truncated": other.position} if other.role == "done" else {}
        return [{"not_done": mask.position, **beside}]
    first, second = flags
    usual = {"terminated": first.position, "truncated": second.position}
    reverse = {"truncated": first.position, "terminated": second.position}
    first_is_limit = first.ended.any() and not early[first.ended].any()
    if early[second.ended].any():
        return [reverse, usual] if first_is_limit and first.ended.sum() > 1 else [usual, reverse]
    return [usual, reverse] if first_is_limit else [usual]


def _with_flag_as_reward(
    parts: _Parts, order: Order, flags: list[_Flag], possible: list[_Flag], breaks: Bools
) -> list[Order]:
    """The other order, if a lone flag that is no bool could as well be a reward."""
    if len(flags) != 1 or flags[0].position in parts.bools:
        return []
    swapped = order | {"reward": flags[0].position}
    if "reward" not in order:
        return [swapped]
    if order["reward"] not in parts.binary:
        return []
    rival = next((flag for flag in possible if flag.position == order["reward"]), None)
    if rival is None:  # It fits less well, but by custom the flag comes after the reward.
        rival = _likely_flag(parts, order["reward"], breaks)
        open_question = rival.position > flags[0].position
    else:
        earlier, later = sorted((rival, flags[0]), key=_POSITION)
        open_question = bool(earlier.ended.any() and not later.ended.any())
    return [swapped | {rival.role: rival.position}] if open_question else []


def _action_and_reward(parts: _Parts, rest: list[int]) -> list[Order]:
    """The ways in which the remaining positions can hold the action and the reward."""
    if len(rest) == 1:
        action, reward = {"action": rest[0]}, {"reward": rest[0]}
        return [reward, action] if parts.kind(rest[0]) == "f" else [action]
    rewards = [i for i in rest if i in parts.scalars and i not in parts.bools]
    if not rewards:  # They may be whole episodes, or steps of several environments or agents.
        return [dict(zip(("action", "reward", "done"), rest, strict=False))]
    orders = [{"action": a, "reward": r} for a, r in permutations(rest, 2) if r in rewards]
    # The action comes first by custom, unless the types suggest the reverse.
    customary = len(rest) == 2 and [parts.kind(i) for i in rest] != ["f", "i"]
    return orders[:1] if customary else orders


def _likely_flag(parts: _Parts, position: int, breaks: Bools) -> _Flag:
    """A position of 0 and 1 as a flag. Nothing proves that it is one, so it is only advice.

    It marks an end with the value that it has wherever the states break off, or else the rarer one.
    """
    values = parts.binary[position]
    at_breaks = set(values[:-1][breaks[:-1]].tolist())
    is_mask = at_breaks == {False} if len(at_breaks) == 1 else values.mean() > _MOST_DONE
    if is_mask and position not in parts.bools:
        return _Flag(position, "not_done", ~values)
    return _Flag(position, "done", values)


def _describe(item: Any) -> str:
    if isinstance(item, ARRAYS):
        return f"{item.dtype} {item.shape}"
    return item.what if isinstance(item, Opaque) else type(item).__name__
