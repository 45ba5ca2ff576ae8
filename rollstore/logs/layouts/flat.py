"""Flat arrays: a dict with one row per step, and episodes marked by flags or by an index."""

from dataclasses import replace
from typing import Any

import numpy as np

from rollstore.episode import CORE_ROLES
from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, Array, Spliced, window
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import EMPTY, LogValue, wanted_columns
from rollstore.logs.layouts.helpers.episode_index import read_index
from rollstore.logs.layouts.helpers.flags import flagged_ends
from rollstore.logs.layouts.helpers.padding import drop_padding
from rollstore.logs.layouts.helpers.roles import Roles, names_steps, roles_of
from rollstore.logs.layouts.helpers.tape import Tape, lead_array, require_numbers
from rollstore.logs.layouts.helpers.vocabulary import END_FLAGS, SIGNALS
from rollstore.logs.tree import Opaque, Tree
from rollstore.recipe import Recipe

NODE = dict


def recognises(node: Tree, recipe: Recipe) -> str | None:
    return "its arrays have a row for each step" if names_steps(node, recipe) else None


def read(node: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    columns = wanted_columns(node, recipe, findings)
    roles = roles_of(columns, recipe)
    require_numbers([columns], roles)
    roles.note(findings)
    arrays, constants = _sort(columns, roles, findings)
    rows = _count_rows(lead_array(columns, roles), arrays, roles)
    first_row = findings.rows["read"]
    findings.rows["read"] += rows

    ends, index_keys = read_index(arrays, roles, rows)
    for key in set(index_keys) - {roles.key.get("episode_id")}:
        del arrays[key]
    steps = {key: array for key, array in arrays.items() if len(array) == rows}
    tape = Tape(rows, roles, steps, ends=ends, first_row=first_row, constants=constants)
    tape = _place_others(tape, {k: a for k, a in arrays.items() if k not in steps}, recipe)
    return [_drop_empty_pieces(drop_padding(tape, findings), findings)]


def _sort(
    columns: dict[str, LogValue], roles: Roles, findings: Findings
) -> tuple[dict[str, Array], dict[str, Any]]:
    arrays: dict[str, Array] = {}
    constants = {}
    for key, column in columns.items():
        if isinstance(column, ARRAYS):
            if len(column) or roles.role.get(key) == "indices":
                arrays[key] = column
            else:
                findings.left_out(key, f"it holds {EMPTY.what}")
        elif isinstance(column, Opaque):
            findings.left_out(key, f"it holds {column.what}")
        elif roles.role.get(key) in END_FLAGS and not isinstance(column, str):
            arrays[key] = np.array([column])  # A file with one episode says how it ended.
        else:
            constants[key] = column
    return arrays, constants


def _count_rows(lead: Array, arrays: dict[str, Array], roles: Roles) -> int:
    """Actions and rewards count steps. Without them, flags show whether there is a row more."""
    rows = len(lead)
    if not any(key in arrays for key in roles.keys_of("action", "reward")):
        flags = [len(arrays[key]) for key in roles.keys_of(*SIGNALS) if key in arrays]
        return rows - 1 if rows - 1 in flags and rows > 2 else rows
    return rows


def _place_others(tape: Tape, others: dict[str, Array], recipe: Recipe) -> Tape:
    """Place arrays without a row per step: those with final values, and per-episode flags."""
    if not others:
        return tape
    rows, roles = tape.rows, tape.roles
    ends = np.union1d(flagged_ends(tape, recipe) if tape.ends is None else tape.ends, [rows])
    if tape.ends is not None and tape.ends[-1] == rows:
        ends = tape.ends
    lengths = np.diff(ends, prepend=0)
    steps, spare = dict(tape.steps), {}
    later: dict[str, Array] = {}
    for key, array in others.items():
        role = roles.role.get(key)
        if (
            role in END_FLAGS
            and len(array) == len(ends)
            and (tape.ends is not None or len(ends) == 1)
        ):
            steps[key] = np.full((rows, *array.shape[1:]), role == "not_done", array.dtype)
            np.asarray(steps[key])[ends[lengths > 0] - 1] = array[:][lengths > 0]
        elif role == "reward" or role in SIGNALS:
            raise _misaligned(key, array, rows)
        elif len(array) == rows + len(ends):
            starts = ends - lengths + np.arange(len(ends))
            steps[key], later[key] = (Spliced(array, starts + i, lengths) for i in (0, 1))
        elif len(array) == rows + 1:
            steps[key], later[key] = window(array, 0, rows), window(array, 1, rows + 1)
        elif role in CORE_ROLES:
            raise _misaligned(key, array, rows)
        else:
            spare[key] = array
    return replace(tape, steps=steps, later=later, spare=spare)


def _misaligned(key: str, array: Array, rows: int) -> SourceError:
    return SourceError(
        f"'{key}' has {len(array):,} rows for {rows:,} steps, so they cannot be "
        "lined up. Give each one row per step; observations may have one more per episode."
    )


def _drop_empty_pieces(tape: Tape, findings: Findings) -> Tape:
    if tape.ends is None:
        return tape
    empty = np.diff(tape.ends, prepend=0) == 0
    for start in tape.source_rows(tape.ends[empty]).tolist():
        findings.reject_empty(start)
    spare = {
        key: array[:][~empty] if empty.any() and len(array) == len(empty) else array
        for key, array in tape.spare.items()
    }
    return replace(tape, ends=tape.ends[~empty], spare=spare)
