"""Flat arrays: a dict with one row per step, and episodes marked by flags or by an index."""

from dataclasses import replace
from typing import Any

import numpy as np

from rollstore.episode import CORE_ROLES
from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, Array, Spliced, window
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers import planned_actions
from rollstore.logs.layouts.helpers.columns import EMPTY, LogValue, wanted_values
from rollstore.logs.layouts.helpers.episode_index import read_index
from rollstore.logs.layouts.helpers.flags import flagged_ends
from rollstore.logs.layouts.helpers.interleaving import by_environment
from rollstore.logs.layouts.helpers.roles import Roles, names_steps, roles_of
from rollstore.logs.layouts.helpers.step_counter import with_counted_ends
from rollstore.logs.layouts.helpers.streams import align
from rollstore.logs.layouts.helpers.tape import Tape, lead_array, require_numbers
from rollstore.logs.tree import Opaque, Tree
from rollstore.logs.vocabulary import END_FLAGS, SIGNALS
from rollstore.recipe import Recipe

NODE = dict


def recognises(node: Tree, recipe: Recipe) -> str | None:
    return "its arrays have a row for each step" if names_steps(node, recipe) else None


def read(node: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    """One tape of all the rows, or one for each environment if theirs are interleaved."""
    log = wanted_values(node, recipe, findings)
    roles = roles_of(log, recipe)
    require_numbers([log], roles)
    roles.note(findings)
    log = planned_actions.without_untaken_actions(log, roles, recipe, findings)
    log = align(log, roles, recipe, findings)
    logs = by_environment(log, roles, recipe, findings)
    return [_tape(each, roles, recipe, findings) for each in logs]


def _tape(log: dict[str, LogValue], roles: Roles, recipe: Recipe, findings: Findings) -> Tape:
    """The rows of a log. Arrays of other lengths become final or per-episode values."""
    arrays, constants = _sort(log, roles, findings)
    rows = _count_rows(lead_array(log, roles), arrays, roles)
    first_row = findings.rows["read"]
    findings.rows["read"] += rows

    ends, index_keys = read_index(arrays, roles, rows)
    for key in set(index_keys) - {roles.key.get("episode_id")}:
        del arrays[key]
    steps = {key: array for key, array in arrays.items() if len(array) == rows}
    tape = Tape(rows, roles, steps, ends=ends, first_row=first_row, constants=constants)
    tape = _place_others(tape, {k: a for k, a in arrays.items() if k not in steps}, recipe)
    return _drop_empty_pieces(with_counted_ends(tape, recipe, findings), findings)


def _sort(
    log: dict[str, LogValue], roles: Roles, findings: Findings
) -> tuple[dict[str, Array], dict[str, Any]]:
    """Divide a log into its arrays and its constants, and leave out what is neither."""
    arrays: dict[str, Array] = {}
    constants = {}
    for key, value in log.items():
        if isinstance(value, ARRAYS):
            if len(value) or roles.role.get(key) == "indices":
                arrays[key] = value
            else:
                findings.left_out(key, f"it holds {EMPTY.what}")
        elif isinstance(value, Opaque):
            findings.left_out(key, f"it holds {value.what}")
        elif roles.role.get(key) in END_FLAGS and not isinstance(value, str):
            arrays[key] = np.array([value])  # A file with one episode says how it ended.
        else:
            constants[key] = value
    return arrays, constants


def _count_rows(lead: Array, arrays: dict[str, Array], roles: Roles) -> int:
    """The number of steps. Without actions or rewards, flags show if `lead` has a row more."""
    rows = len(lead)
    if any(key in arrays for key in roles.keys_of("action", "reward")):
        return rows
    flag_rows = [len(arrays[key]) for key in roles.keys_of(*SIGNALS) if key in arrays]
    steps = rows - 1
    # A flag with a single row says how the whole episode ended, and counts no steps.
    return steps if steps in flag_rows and steps > 1 else rows


def _place_others(tape: Tape, others: dict[str, Array], recipe: Recipe) -> Tape:
    """Place arrays without a row per step: those with final values, and per-episode flags."""
    if not others:
        return tape
    rows, roles = tape.rows, tape.roles
    ends = np.union1d(flagged_ends(tape, recipe) if tape.ends is None else tape.ends, [rows])
    if tape.ends is not None and tape.ends[-1] == rows:
        ends = tape.ends
    lengths = np.diff(ends, prepend=0)
    steps = dict(tape.steps)
    spare = {}
    flags = set()
    later: dict[str, Array] = {}
    ends_are_known = tape.ends is not None or len(ends) == 1
    for key, array in others.items():
        role = roles.role.get(key)
        if role in END_FLAGS and len(array) == len(ends) and ends_are_known:
            goes_on = role == "not_done"  # What the flag holds before an episode's last row.
            flag = np.full((rows, *array.shape[1:]), goes_on, array.dtype)
            flag[ends[lengths > 0] - 1] = array[:][lengths > 0]
            steps[key] = flag
            flags.add(key)
        elif role == "reward" or role in SIGNALS:
            raise _misaligned(key, tape, others)
        elif len(array) == rows + len(ends):
            starts = ends - lengths + np.arange(len(ends))
            steps[key] = Spliced(array, starts, lengths)
            later[key] = Spliced(array, starts + 1, lengths)
        elif len(array) == rows + 1:
            steps[key] = window(array, 0, rows)
            later[key] = window(array, 1, rows + 1)
        elif role in CORE_ROLES:
            raise _misaligned(key, tape, others)
        else:
            spare[key] = array
    return replace(tape, steps=steps, later=later, spare=spare, per_piece_flags=frozenset(flags))


def _misaligned(key: str, tape: Tape, others: dict[str, Array]) -> SourceError:
    message = (
        f"'{key}' has {len(others[key]):,} rows for {tape.rows:,} steps, so they cannot be "
        "lined up. Give each one row per step; observations may have one more per episode."
    )
    taken = planned_actions.steps_taken({**tape.steps, **others}, tape.roles)
    may_be_planned = taken is not None and len(others[key]) - taken in (0, 1)
    return SourceError(f"{message} {planned_actions.ADVICE}" if may_be_planned else message)


def _drop_empty_pieces(tape: Tape, findings: Findings) -> Tape:
    if tape.ends is None:
        return tape
    empty = np.diff(tape.ends, prepend=0) == 0
    for start in tape.source_rows(tape.ends[empty]).tolist():
        findings.reject_empty(start)
    return replace(tape, ends=tape.ends[~empty]).of_pieces(np.flatnonzero(~empty), len(empty))
