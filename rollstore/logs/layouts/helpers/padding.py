"""The unwritten rows at the end of a preallocated buffer, or of a padded episode."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rollstore.episode import CORE_ROLES
from rollstore.logs.arrays import ARRAYS, Array, any_in_row, row_bytes, slabs, window
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import LogValue
from rollstore.logs.layouts.helpers.roles import Roles
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.logs.layouts.helpers.vocabulary import END_FLAGS, MASKS, VAGUE_MASKS, plain

_SUSPICIOUS_ROWS = 10


def drop_padding(tape: Tape, findings: Findings) -> Tape:
    """Remove the rows of zeros that follow the last step."""
    ends, smallest_first = tape.ends, sorted(tape.steps.values(), key=row_bytes)
    indexed = ends is not None and "episode_id" not in tape.roles.key
    rows = start_of_zeros(
        smallest_first, int(ends[-1]) if ends is not None and indexed else 0, tape.rows
    )
    if rows in (0, tape.rows) or (not indexed and rows == tape.rows - 1):
        return tape
    if not indexed and not (_observes_vector(tape, 0) or _observes_vector(tape, rows - 1)):
        # Zeros could be real steps here, such as state 0 and action 0 of a grid.
        if tape.rows - rows >= _SUSPICIOUS_ROWS:
            findings.warn(
                "It ends in rows of zeros, which may be unwritten. They were kept. To leave "
                'out an unfinished episode, set checks.unfinished = "quarantine" in a recipe.',
                "padding",
            )
        return tape
    if ends is not None and not indexed:
        ends = np.append(ends[ends < rows], rows)
    findings.rows["padding"] += tape.rows - rows
    findings.warn("The rows of zeros after its last step were dropped as padding.", "padding")
    return replace(
        tape,
        rows=rows,
        ends=ends,
        steps={key: window(array, 0, rows) for key, array in tape.steps.items()},
        later={key: window(array, 0, rows) for key, array in tape.later.items()},
    )


def drop_episode_padding(
    columns: dict[str, LogValue], rows: int, roles: Roles, findings: Findings
) -> int:
    """Cut one episode of a list to the length that it gives itself, and return that length."""
    real = rows
    for key, column in columns.items():
        name, role = plain(key), roles.role.get(key)
        if role == "lengths" and isinstance(column, int):
            length, sure = column, False
        elif isinstance(column, ARRAYS) and len(column) == rows > 0 and column.dtype != object:
            if name not in (*MASKS, *VAGUE_MASKS) and (role not in END_FLAGS or role == "not_done"):
                continue
            length, sure = (
                int(np.flatnonzero(any_in_row(column[:])).max(initial=-1)) + 1,
                name in MASKS,
            )
        else:
            continue
        # A length, a vague mask or a flag may mean something else, so blank rows must follow.
        if length < real and (sure or (length > 0 and _is_blank(columns, roles, length, rows))):
            real = length
    if real < rows:
        findings.rows["padding"] += rows - real
        for key, column in columns.items():
            if isinstance(column, ARRAYS) and len(column) - rows in (0, 1):
                columns[key] = window(column, 0, real + len(column) - rows)
    return real


def _is_blank(columns: dict[str, LogValue], roles: Roles, start: int, stop: int) -> bool:
    """The first row after the last step may hold the final observation."""
    skips = {key: roles.role[key] == "observation" for key in roles.keys_of(*CORE_ROLES)}
    arrays = [(c, skip) for key, skip in skips.items() if isinstance(c := columns.get(key), ARRAYS)]
    enough = stop - start > 1 or not any(
        array[start:stop].any() for array, _ in arrays if array.dtype != object
    )
    return enough and all(
        a.dtype == object or not a[start + skip : stop].any() for a, skip in arrays
    )


def _observes_vector(tape: Tape, row: int) -> bool:
    observed = (array[row : row + 1] for array in tape.arrays("observation").values())
    return any(values.size > 1 and values.dtype != object and values.any() for values in observed)


def start_of_zeros(arrays: Iterable[Array], start: int, stop: int) -> int:
    """The row from which all these arrays are zero up to `stop`, but no earlier than `start`."""
    for array in arrays:
        if start < stop and array.dtype != object:
            for rows in slabs(array, start, stop):
                used = np.flatnonzero(any_in_row(array[rows]))
                start = rows.start + int(used[-1]) + 1 if len(used) else start
    return start
