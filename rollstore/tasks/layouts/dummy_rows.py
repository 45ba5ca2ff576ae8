"""Logs with a row for every observation, and so one dummy action in each episode.

Dreamer and DrQ put it first, so that `action[i]` belongs to `observation[i-1]`. RLDS, PyMARL and
Minari's Parquet files put it last.
"""

from dataclasses import replace

import numpy as np

from rollstore.episode import Bools, Ints
from rollstore.errors import SourceError
from rollstore.recipe import Recipe
from rollstore.tasks.arrays import Array, Spliced, any_in_row
from rollstore.tasks.findings import Findings
from rollstore.tasks.layouts.flags import Flags, read_flags
from rollstore.tasks.layouts.roles import roles_of
from rollstore.tasks.layouts.tape import Tape
from rollstore.tasks.layouts.vocabulary import END_FLAGS, SIGNALS, plain

_WITH_THE_ACTION = ("discount", "logprob", "actionsonehot")


def realign(tape: Tape, recipe: Recipe, findings: Findings) -> Tape:
    if recipe.read.dummy_row == "none" or tape.later or not tape.rows or tape.roles.twins:
        return tape
    if recipe.read.dummy_row == "auto" and not (_has_markers(tape) or _may_trail(tape)):
        return tape
    flags = read_flags(tape, recipe)
    last = np.union1d(np.flatnonzero(flags.edges), [tape.rows - 1])
    first = np.append(0, last[:-1] + 1)
    side, reason = str(recipe.read.dummy_row), "the recipe says so"
    if side == "auto":
        side, reason = _find_side(tape, flags, first, last)
    if side == "none":
        return tape
    findings.decided("read.dummy_row", side, reason)
    findings.rows["padding"] += len(last)
    for start in tape.source_rows(first[first == last]).tolist():
        findings.reject(start, 0, "steps", None, "at least one step", "none")
    return _shifted(tape, flags, first[first < last], last[first < last], side, recipe)


def _has_markers(tape: Tape) -> bool:
    names = set(map(plain, tape.steps))
    return bool(names & {"discount", "islast"}) or names >= {"isfirst", "isterminal"}


def _may_trail(tape: Tape) -> bool:
    """Minari's files have one episode each, and nothing but these names to tell them by."""
    minari = {"terminations", "truncations"} <= tape.steps.keys()
    return "reward" in tape.roles.key and (minari or tape.ends is not None)


def _zero(tape: Tape, role: str, rows: Ints) -> bool:
    arrays = [tape.steps[key] for key in tape.roles.keys_of(role) if key in tape.steps]
    picked = (Spliced(array, rows, np.ones_like(rows))[:] for array in arrays)
    return not any(values.dtype == object or values.any() for values in picked)


def _find_side(tape: Tape, flags: Flags, first: Ints, last: Ints) -> tuple[str, str]:
    actions = [tape.steps[key] for key in tape.roles.keys_of("action") if key in tape.steps]
    if not actions:
        return "none", ""
    if not _has_markers(tape):
        flagged = np.flatnonzero(flags.ended)
        early = flagged.size and np.isin(flagged, last - 1).all() and not flags.ended[last].any()
        blank = (
            early
            and _zero(tape, "reward", last)
            and (flags.edges.any() or _zero(tape, "action", last))
        )
        return ("last", "each flag is one row before its episode's last") if blank else ("none", "")
    leads, trails = (
        _zero(tape, "action", rows) and _zero(tape, "reward", rows) for rows in (first, last)
    )
    names = set(map(plain, tape.steps))
    # Action 0 of a discrete space is an ordinary action, so it proves little without the flags.
    telling = actions[0].ndim > 1 or actions[0].dtype.kind == "f" or "isfirst" in names
    if leads and telling and not (trails and "islast" in names):
        return "first", "each episode's first action and reward are zero"
    if trails and not leads and "islast" in names and telling:
        return "last", "each episode's last action and reward are zero"
    if not leads and "islast" not in names:
        return "none", ""
    raise SourceError(
        "It has the keys of Dreamer or RLDS, but its values do not show which action is a dummy. "
        'In a recipe, set read.dummy_row = "first" if action[i] led to observation[i], '
        'read.dummy_row = "last" if it followed it and the last one is a dummy, or '
        'read.dummy_row = "none" if every action is real.'
    )


def _shifted(tape: Tape, flags: Flags, first: Ints, last: Ints, side: str, recipe: Recipe) -> Tape:
    lengths = last - first
    steps: dict[str, Array] = {}
    later: dict[str, Array] = {}
    for key, array in tape.steps.items():
        role = tape.roles.role.get(key)
        if role in ("action", "reward") or plain(key) in _WITH_THE_ACTION:
            steps[key] = Spliced(array, first + (side == "first"), lengths)
        elif role not in SIGNALS or role == "fakes":
            steps[key], later[key] = (Spliced(array, first + i, lengths) for i in (0, 1))
    ends = np.cumsum(lengths)
    for name, values in _end_flags(tape, flags, last).items():
        steps[name] = flag = np.zeros(lengths.sum(), bool)
        flag[ends - 1] = values
    roles = {role: None for role in (*END_FLAGS, "first", "last") if hasattr(recipe.roles, role)}
    gone = dict.fromkeys(("ends", "lengths", "splits"))
    pieces = tape.piece_of(first).tolist()
    return replace(
        tape,
        rows=int(lengths.sum()),
        roles=roles_of(steps, recipe.changed("roles", **roles, **gone)),
        steps=steps,
        later=later,
        ends=ends,
        origins=tape.source_rows(first),
        per_piece={key: [values[i] for i in pieces] for key, values in tape.per_piece.items()},
    )


def _end_flags(tape: Tape, flags: Flags, last: Ints) -> dict[str, Bools]:
    """The flags of each episode, from whichever of its last two rows has them."""
    terminated, truncated, done = (
        values[last] | values[last - 1]
        for values in (flags.terminated, flags.truncated, flags.done)
    )
    if not _has_markers(tape):
        return {"done": done} if done.any() else {"terminated": terminated, "truncated": truncated}
    # These writers flag true terminations only, by `is_terminal` or by a discount of 0.
    terminated |= done
    for key, array in tape.steps.items():
        if plain(key) == "discount" and not flags.recorded:
            terminated |= ~any_in_row(array[:][last])
    closed = np.ones(len(last), bool)
    if (key := tape.roles.key.get("last", "")) in tape.steps:
        closed = any_in_row(tape.steps[key][:][last])
    return {"terminated": terminated, "truncated": closed & ~terminated}
