"""Logs with a row for every observation, and so one dummy action and reward in each episode.

Dreamer and DrQ put both first, so that `action[i]` belongs to `observation[i-1]`. RLDS, PyMARL and
Minari's Parquet files put both last. DreamerV3's chunks have the reward first and the action last.
"""

from dataclasses import replace

import numpy as np

from rollstore.episode import Bools, Ints
from rollstore.errors import SourceError
from rollstore.logs.arrays import Array, Spliced, any_in_row, is_text, row_bytes
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.flags import Flags, read_flags
from rollstore.logs.layouts.helpers.roles import roles_of
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.logs.layouts.helpers.vocabulary import (
    DISCOUNT,
    END_FLAGS,
    IS_FIRST,
    IS_LAST,
    IS_TERMINAL,
    MINARI_FLAGS,
    PYMARL_KEYS,
    SIGNALS,
    STEP_TYPE,
    WITH_THE_ACTION,
    plain,
)
from rollstore.recipe import Recipe

_EVIDENCE = {
    "first": "each episode's first action and reward are blank",
    "last": "each episode's last action and reward are dummies",
    "last_action": "each episode's first reward and last action are blank",
}


def realign(tape: Tape, recipe: Recipe, findings: Findings) -> Tape:
    """The tape without dummies: each row has an observation and the action and reward after it.

    A tape that has no dummy rows is given back as it is.
    """
    side: str = recipe.read.dummy_row
    if side == "none" or tape.later or not tape.rows or tape.roles.twins:
        return tape
    if side == "auto" and not (_has_markers(tape) or _may_lack_markers(tape)):
        return tape
    flags = read_flags(tape, recipe)
    ends = flags.edges if flags.edges.any() else _undiscounted(tape)
    last = np.union1d(np.flatnonzero(ends), [tape.rows - 1])
    first = np.append(0, last[:-1] + 1)
    reason = "the recipe says which rows are dummies"
    if side == "auto":
        if _has_markers(tape):
            side = _marked_side(tape, flags, first, last)
        else:
            side = _unmarked_side(tape, flags, first, last)
        if side == "none":
            return tape
        reason = _EVIDENCE[side]
    findings.decided("read.dummy_row", side, reason)
    findings.rows["padding"] += len(last)
    for start in tape.source_rows(first[first == last]).tolist():
        findings.reject_empty(start)
    return _shifted(tape, flags, first[first < last], last[first < last], side, recipe)


def _names(tape: Tape) -> set[str]:
    return set(map(plain, tape.steps))


def _has_markers(tape: Tape) -> bool:
    """Whether the tape has the keys by which dm_env, Dreamer or RLDS mark episodes."""
    names = _names(tape)
    return bool(names & {DISCOUNT, IS_LAST, STEP_TYPE}) or names >= {IS_FIRST, IS_TERMINAL}


def _may_lack_markers(tape: Tape) -> bool:
    """Whether a tape without those keys could have dummy rows all the same."""
    if "reward" not in tape.roles.key:
        return False
    # Minari's files have one episode each, and nothing but these names to tell them by.
    minari = tape.steps.keys() >= MINARI_FLAGS
    return minari or tape.ends is not None or _starts_with_nan(tape)


def _starts_with_nan(tape: Tape) -> bool:
    arrays = tape.arrays("reward", "action").values()
    return all(array.dtype.kind == "f" and np.isnan(array[:1]).all() for array in arrays)


def _undiscounted(tape: Tape) -> Bools:
    """The rows whose discount is 0, which is how dm_env marks a termination."""
    arrays = (array for key, array in tape.steps.items() if plain(key) == DISCOUNT)
    return next((~any_in_row(array[:]) for array in arrays), np.zeros(tape.rows, bool))


def _blank(tape: Tape, role: str, rows: Ints) -> bool:
    """Whether the arrays of a role hold only 0 or NaN in these rows."""
    picked = (Spliced(array, rows, np.ones_like(rows))[:] for array in tape.arrays(role).values())
    return all(not is_text(v) and ((v == 0) | np.isnan(v)).all() for v in picked)


def _unmarked_side(tape: Tape, flags: Flags, first: Ints, last: Ints) -> str:
    """Where the dummies are in a tape without markers: "first", "last" or "none"."""
    if _starts_with_nan(tape) and _blank(tape, "action", first) and _blank(tape, "reward", first):
        return "first"  # As TD-MPC2 writes.
    flagged = np.flatnonzero(flags.ended)
    # PyMARL flags no time limit, so its keys have to stand in if nothing terminates.
    names = _names(tape)
    known = flagged.size or ("terminated" in names and names & PYMARL_KEYS)
    if not known or flags.ended[last].any() or not np.isin(flagged, last - 1).all():
        return "none"
    blank = _blank(tape, "reward", last) and (flags.edges.any() or _blank(tape, "action", last))
    return "last" if blank else "none"


def _marked_side(tape: Tape, flags: Flags, first: Ints, last: Ints) -> str:
    """Where the dummies are in a tape with markers. It is refused if its values do not show."""
    if not (actions := list(tape.arrays("action").values())):
        return "none"
    names = _names(tape)
    action_first, action_last = _blank(tape, "action", first), _blank(tape, "action", last)
    reward_first, reward_last = _blank(tape, "reward", first), _blank(tape, "reward", last)
    # Action 0 of a discrete space is an ordinary action, so it proves little without the flags.
    telling = actions[0].ndim > 1 or actions[0].dtype.kind == "f" or names & {IS_FIRST, STEP_TYPE}
    if IS_LAST not in names:
        vector = row_bytes(actions[0]) > actions[0].dtype.itemsize
        if not (action_first and (reward_first or vector)) and STEP_TYPE not in names:
            return "none"
        if telling and action_first and reward_first:
            return "first"
    elif telling and action_first and reward_first and not action_last:
        return "first"
    elif telling and action_last and not action_first and reward_first != reward_last:
        return "last" if reward_last else "last_action"
    raise SourceError(
        "It has the keys of Dreamer or RLDS, but its values do not show which rows are dummies. In "
        'a recipe, set read.dummy_row = "first" if the action and reward of a row led to its '
        'observation, read.dummy_row = "last" if both followed it, read.dummy_row = "last_action" '
        'if only the action followed it, or read.dummy_row = "none" if every row is a real step.'
    )


def _shifted(tape: Tape, flags: Flags, first: Ints, last: Ints, side: str, recipe: Recipe) -> Tape:
    """The tape with one row fewer in each episode, given each one's `first` and `last` row."""
    lengths = last - first
    first_action = first + 1 if side == "first" else first
    first_reward = first if side == "last" else first + 1
    steps: dict[str, Array] = {}
    later: dict[str, Array] = {}
    for key, array in tape.steps.items():
        role = tape.roles.role.get(key)
        if role == "action" or plain(key) in WITH_THE_ACTION:
            steps[key] = Spliced(array, first_action, lengths)
        elif role == "reward" or plain(key) == DISCOUNT:
            steps[key] = Spliced(array, first_reward, lengths)
        elif role == "fakes" or (role not in SIGNALS and plain(key) != STEP_TYPE):
            steps[key] = Spliced(array, first, lengths)
            later[key] = Spliced(array, first + 1, lengths)
    ends = np.cumsum(lengths)
    for name, values in _end_flags(tape, flags, last, side).items():
        flag = np.zeros(lengths.sum(), bool)
        flag[ends - 1] = values
        steps[name] = flag
    used = (*END_FLAGS, "first", "last", "ends", "lengths", "indices")
    cleared = {role: None for role in used if hasattr(recipe.roles, role)}
    pieces = tape.piece_of(first).tolist()
    return replace(
        tape,
        rows=int(lengths.sum()),
        roles=roles_of(steps, recipe.changed("roles", **cleared)),
        steps=steps,
        later=later,
        ends=ends,
        origins=tape.source_rows(first),
        per_piece={key: [values[i] for i in pieces] for key, values in tape.per_piece.items()},
    )


def _end_flags(tape: Tape, flags: Flags, last: Ints, side: str) -> dict[str, Bools]:
    """The flags of each episode, from whichever of its last two rows has them."""
    terminated, truncated, done = (
        values[last] | values[last - 1]
        for values in (flags.terminated, flags.truncated, flags.done)
    )
    if not _has_markers(tape):
        return {"done": done} if done.any() else {"terminated": terminated, "truncated": truncated}
    # These writers flag true terminations only, by `is_terminal` or by a discount of 0.
    last_reward = last - 1 if side == "last" else last
    terminated |= done if flags.recorded else _undiscounted(tape)[last_reward]
    closed = flags.edges[last] if STEP_TYPE in _names(tape) else np.ones(len(last), bool)
    key = tape.roles.key.get("last", "")
    if key in tape.steps:
        closed = any_in_row(tape.steps[key][:][last])
    return {"terminated": terminated, "truncated": closed & ~terminated}
