"""Flat arrays: a dict with one row per step, and episodes marked by flags or by an index."""

from dataclasses import replace
from typing import Any

import numpy as np

from rollstore.episode import CORE_ROLES, Ints
from rollstore.errors import SourceError
from rollstore.recipe import Recipe
from rollstore.tasks.arrays import ARRAYS, Array, Spliced, row_bytes, window
from rollstore.tasks.containers.tree import Opaque, Tree
from rollstore.tasks.findings import Findings
from rollstore.tasks.layouts.columns import EMPTY, Column, flatten
from rollstore.tasks.layouts.flags import read_flags
from rollstore.tasks.layouts.index import read_index, start_of_zeros
from rollstore.tasks.layouts.locate import holds_steps
from rollstore.tasks.layouts.lookalikes import refuse_flat_lookalikes
from rollstore.tasks.layouts.roles import END_FLAGS, SIGNALS, Roles, roles_of
from rollstore.tasks.layouts.tape import Tape, require_numbers


def recognises(node: Tree, recipe: Recipe) -> bool:
    return isinstance(node, dict) and holds_steps(node, recipe)


def read(node: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    columns = flatten(node)
    roles = roles_of(tuple(columns), recipe)
    require_numbers([columns], roles)
    refuse_flat_lookalikes(columns, roles, recipe)
    arrays, constants = _sort(columns, roles, findings)
    leads = [key for key in roles.keys_of("action", "reward", "observation") if key in arrays]
    if not leads:
        raise SourceError("It holds no steps: its arrays are empty. Check what wrote it.")
    rows = _count_rows(arrays, roles, leads[0])
    findings.rows["read"] += rows

    ends, index_keys = read_index(arrays, roles, rows)
    arrays = {
        k: a for k, a in arrays.items() if k not in index_keys or k == roles.key.get("episode_id")
    }
    steps = {key: array for key, array in arrays.items() if len(array) == rows}
    tape = Tape(rows, roles, steps, ends=ends, constants=constants)
    tape = _place_others(
        tape, {k: a for k, a in arrays.items() if k not in steps}, recipe, leads[0]
    )
    return [_drop_empty_pieces(_drop_padding(tape, recipe, findings), findings)]


def _sort(
    columns: dict[str, Column], roles: Roles, findings: Findings
) -> tuple[dict[str, Array], dict[str, Any]]:
    arrays: dict[str, Array] = {}
    constants = {}
    for key, column in columns.items():
        if isinstance(column, ARRAYS):
            if len(column) or roles.role.get(key) == "splits":
                arrays[key] = column
            else:
                findings.left_out(key, f"it holds {EMPTY.what}")
        elif isinstance(column, Opaque):
            findings.left_out(key, f"it holds {column.what}")
        elif roles.role.get(key) in (*END_FLAGS, "ends", "lengths") and not isinstance(column, str):
            arrays[key] = np.array([column])  # A file with one episode says how it ended.
        else:
            constants[key] = column
    return arrays, constants


def _count_rows(arrays: dict[str, Array], roles: Roles, lead: str) -> int:
    """Actions and rewards count steps. Without them, flags show whether there is a row more."""
    rows = len(arrays[lead])
    if roles.role[lead] == "observation":
        flags = [len(arrays[key]) for key in roles.keys_of(*SIGNALS) if key in arrays]
        return rows - 1 if rows - 1 in flags and rows > 2 else rows
    return rows


def _place_others(tape: Tape, others: dict[str, Array], recipe: Recipe, lead: str) -> Tape:
    """Place arrays without a row per step: those with final values, and per-episode flags."""
    if not others:
        return tape
    rows, roles = tape.rows, tape.roles
    ends = np.union1d(_flagged_ends(tape, recipe) if tape.ends is None else tape.ends, [rows])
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
            steps[key] = np.zeros((rows, *array.shape[1:]), array.dtype)
            np.asarray(steps[key])[ends[lengths > 0] - 1] = array[:][lengths > 0]
        elif role == "reward" or role in SIGNALS:
            raise _misaligned(key, array, lead, rows)
        elif len(array) == rows + len(ends):
            starts = ends - lengths + np.arange(len(ends))
            steps[key], later[key] = (Spliced(array, starts + i, lengths) for i in (0, 1))
        elif len(array) == rows + 1:
            steps[key], later[key] = window(array, 0, rows), window(array, 1, rows + 1)
        elif role in CORE_ROLES:
            raise _misaligned(key, array, lead, rows)
        else:
            spare[key] = array
    return replace(tape, steps=steps, later=later, spare=spare)


def _misaligned(key: str, array: Array, lead: str, rows: int) -> SourceError:
    return SourceError(
        f"'{key}' has {len(array):,} rows and '{lead}' has {rows:,}, so their steps cannot be "
        "lined up. Give each one row per step; observations may have one more per episode."
    )


def _flagged_ends(tape: Tape, recipe: Recipe) -> Ints:
    flags = read_flags(tape, recipe)
    return np.flatnonzero(flags.ended | flags.edges) + 1


def _drop_padding(tape: Tape, recipe: Recipe, findings: Findings) -> Tape:
    """Remove the rows of zeros that a preallocated buffer has after its last step."""
    ends, smallest_first = tape.ends, sorted(tape.steps.values(), key=row_bytes)
    if ends is not None and "episode_id" not in tape.roles.key:
        rows = start_of_zeros(smallest_first, int(ends[-1]), tape.rows)
    else:
        flagged = _flagged_ends(tape, recipe)
        rows = start_of_zeros(
            smallest_first, flagged[flagged < tape.rows].max(initial=0), tape.rows
        )
        # Without an index, zeros could be real steps, such as state 0 and action 0 of a grid.
        if not (0 < rows < tape.rows - 1 and _observes_vector(tape, rows - 1)):
            return tape
        ends = None if ends is None else np.append(ends[ends < rows], rows)
    if rows in (0, tape.rows):
        return tape
    findings.rows["padding"] += tape.rows - int(rows)
    findings.warn("The rows of zeros after its last step were dropped as unwritten padding.")
    return replace(
        tape,
        rows=int(rows),
        ends=ends,
        steps={key: window(array, 0, rows) for key, array in tape.steps.items()},
        later={key: window(array, 0, rows) for key, array in tape.later.items()},
    )


def _observes_vector(tape: Tape, row: int) -> bool:
    observed = (
        tape.steps[k][row : row + 1] for k in tape.roles.keys_of("observation") if k in tape.steps
    )
    return any(values.size > 1 and values.dtype != object and values.any() for values in observed)


def _drop_empty_pieces(tape: Tape, findings: Findings) -> Tape:
    if tape.ends is None:
        return tape
    empty = np.diff(tape.ends, prepend=0) == 0
    for start in tape.ends[empty].tolist():
        findings.reject(start, 0, "steps", None, "at least one step", "none")
    spare = {
        key: array[:][~empty] if empty.any() and len(array) == len(empty) else array
        for key, array in tape.spare.items()
    }
    return replace(tape, ends=tape.ends[~empty], spare=spare)
