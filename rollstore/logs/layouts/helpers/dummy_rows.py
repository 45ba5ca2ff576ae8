"""Logs with a row for every observation, and so one dummy action and reward in each episode.

Dreamer and DrQ put both first, so that `action[i]` belongs to `observation[i-1]`. RLDS, PyMARL and
Minari's Parquet files put both last. DreamerV3's chunks have the reward first and the action last.
Gymnasium's vector environments put both in a reset row, which follows the flag.
"""

from dataclasses import replace

import numpy as np

from rollstore.episode import Bools, Ints, ranges
from rollstore.errors import SourceError
from rollstore.logs.arrays import Array, Spliced, any_in_row
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.dummy_side import (
    SIGNS,
    find_side,
    has_markers,
    kept_in_doubt,
    names,
    undiscounted,
)
from rollstore.logs.layouts.helpers.evidence import following, is_zero, marking, passing, preceding
from rollstore.logs.layouts.helpers.final_rows import final_rows, with_blank_flags_unset
from rollstore.logs.layouts.helpers.flags import Flags, read_flags
from rollstore.logs.layouts.helpers.roles import roles_of
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.logs.vocabulary import (
    DISCOUNT,
    END_FLAGS,
    SIGNALS,
    STEP_TYPE,
    WITH_THE_ACTION,
    plain,
)
from rollstore.recipe import Recipe


def realign(tapes: list[Tape], recipe: Recipe, findings: Findings) -> list[Tape]:
    """The tapes without dummies: each row has an observation and the action and reward after it."""
    said = Findings(findings.source)
    tapes = list(map(with_blank_flags_unset, tapes))
    sides = [_side(tape, recipe, said) for tape in tapes]
    # One loop wrote all the environments, so either all have reset rows or none has.
    if "reset" in sides and any(
        side != "reset" and read_flags(tape, recipe).ended[:-1].any()
        for tape, side in zip(tapes, sides, strict=True)
    ):
        findings.doubt(kept_in_doubt("reset"))
        return tapes
    findings.doubts |= said.doubts
    findings.warnings |= said.warnings
    pairs = zip(tapes, sides, strict=True)
    return [each for tape, side in pairs for each in _without_dummies(tape, side, recipe, findings)]


def _side(tape: Tape, recipe: Recipe, findings: Findings) -> str:
    if recipe.read.dummy_row != "auto":
        return recipe.read.dummy_row
    if tape.later:
        return "none"
    flags = read_flags(tape, recipe)
    ends = _closing_rows(tape, flags, "first", recipe)
    ends[-1] = True
    return find_side(tape, flags, ends, findings)


def _without_dummies(tape: Tape, side: str, recipe: Recipe, findings: Findings) -> list[Tape]:
    """Episodes that were cut off before their dummy last row make a second, unchanged tape."""
    if side == "none":
        return [tape]
    flags = read_flags(tape, recipe)
    is_given = recipe.read.dummy_row != "auto"
    reason = "the recipe says which rows are dummies" if is_given else SIGNS[side]
    if side != "reset" and tape.later.keys() & tape.arrays("observation"):
        raise SourceError(
            "It has one more observation than actions in each episode, so no row is a dummy. "
            "Remove read.dummy_row from the recipe."
        )
    findings.decided("read.dummy_row", side, reason)
    closing = _closing_rows(tape, flags, side, recipe)
    stops = closing | flags.edges
    if side == "last" and not flags.edges.any() and final_rows(tape, flags).any():
        stops |= flags.ended & ~preceding(closing)  # These episodes have no final row.
    last = np.union1d(np.flatnonzero(stops), [tape.rows - 1])
    first = np.append(0, last[:-1] + 1)
    whole = closing[last] | (side in ("first", "last_action"))
    findings.rows["padding"] += int(whole.sum())
    for start in tape.source_rows(first[whole & (first == last)]).tolist():
        findings.reject_empty(start)
    kept = whole & (first < last)
    tapes = [_shifted(tape, flags, first[kept], last[kept], side, recipe)] if kept.any() else []
    if not whole.all():
        rest = marking(ranges(first[~whole], (last + 1 - first)[~whole]), tape.rows)
        tapes.append(replace(tape.only(rest), spare={}, wrapped=tape.wrapped and not whole[0]))
    return tapes


def _closing_rows(tape: Tape, flags: Flags, side: str, recipe: Recipe) -> Bools:
    """The rows that hold an episode's final observation."""
    ended = flags.ended
    if side == "reset":
        return following(ended & ~flags.edges)
    by_action = side != "first" and not has_markers(tape) and recipe.cut.boundary != "flags"
    if by_action and (final := final_rows(tape, flags)).any():
        return final if side == "last" else final | flags.edges
    if flags.edges.any():
        closing = flags.edges.copy()
        if recipe.cut.boundary == "flags":
            closing |= ended & ~preceding(ended | closing)
        if last_flags := tape.arrays("last").values():
            closing[-1] = any_in_row(next(iter(last_flags))[-1:])[0]
        return closing
    end = marking(np.array([-1]), tape.rows)
    unrewarded = passing(tape.arrays("reward").values(), end, is_zero).any()
    if side == "last" and unrewarded and np.array_equal(ended, preceding(end)):
        return end  # As in a file of Minari's.
    if not flags.recorded:
        ended = undiscounted(tape) if side != "last" else np.zeros_like(end)
    # An episode has two rows at least, so the first of two flagged rows only announces the end.
    closing = ended & ~preceding(ended)
    return closing if closing.any() and (flags.recorded or side != "last") else closing | end


def _shifted(tape: Tape, flags: Flags, first: Ints, last: Ints, side: str, recipe: Recipe) -> Tape:
    """The tape with one row fewer in each episode, given each one's `first` and `last` row."""
    lengths = last - first
    first_action = first + 1 if side == "first" else first
    first_reward = first if side in ("last", "reset") else first + 1
    steps: dict[str, Array] = {}
    later: dict[str, Array] = {}
    twins = tape.roles.twins
    for key, array in tape.steps.items():
        role = tape.roles.role.get(key)
        if role == "action" or plain(key) in WITH_THE_ACTION:
            steps[key] = Spliced(array, first_action, lengths)
        elif role == "reward" or plain(key) == DISCOUNT:
            steps[key] = Spliced(array, first_reward, lengths)
        elif role == "fakes" or (role not in SIGNALS and plain(key) != STEP_TYPE):
            steps[key] = Spliced(array, first, lengths)
            if key not in twins and key not in twins.values():
                later[key] = Spliced(array, first + 1, lengths)
    ends = np.cumsum(lengths)
    # Flags further inside may mark success or further ends. They stay, for the cutting to judge.
    inside = flags.ended[ranges(first, np.maximum(lengths - 1, 0))].any()
    for name, values in _end_flags(tape, flags, last, side).items():
        flag = np.zeros(lengths.sum(), bool)
        if inside and name != "truncated":
            flag = flags.ended[ranges(first_reward, lengths)]
        flag[ends - 1] = values
        steps[name] = flag
    used = (*END_FLAGS, "first", "last", "ends", "lengths", "indices")
    cleared = {role: None for role in used if hasattr(recipe.roles, role)}
    shifted = replace(
        tape,
        rows=int(lengths.sum()),
        roles=roles_of(steps, recipe.changed("roles", **cleared)),
        steps=steps,
        later=later,
        ends=ends,
        row_numbers=tape.source_rows(ranges(first, lengths)),
        per_piece_flags=frozenset(),
    )
    if tape.ends is None:
        return shifted
    return shifted.of_pieces(tape.piece_of(first).clip(max=len(tape.ends) - 1), len(tape.ends))


def _end_flags(tape: Tape, flags: Flags, last: Ints, side: str) -> dict[str, Bools]:
    """The flags of each episode, from whichever of its last two rows has them."""
    terminated, truncated, done = (
        values[last] | values[last - 1]
        for values in (flags.terminated, flags.truncated, flags.done)
    )
    if side == "reset" or not (has_markers(tape) or DISCOUNT in names(tape)):
        return {"done": done} if done.any() else {"terminated": terminated, "truncated": truncated}
    # These writers flag true terminations only, by `is_terminal` or by a discount of 0.
    last_reward = last - 1 if side == "last" else last
    terminated |= done if flags.recorded else undiscounted(tape)[last_reward]
    closed = flags.edges[last] if STEP_TYPE in names(tape) else np.ones(len(last), bool)
    key = tape.roles.key.get("last", "")
    if key in tape.steps:
        closed = any_in_row(tape.steps[key][:][last])
    return {"terminated": terminated, "truncated": closed & ~terminated}
