"""The unwritten rows at the end of a preallocated buffer, or of a padded episode."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rollstore.episode import CORE_ROLES
from rollstore.logs.arrays import ARRAYS, Array, any_in_row, is_text, row_bytes, slabs, window
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import LogValue
from rollstore.logs.layouts.helpers.roles import Roles
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.logs.layouts.helpers.vocabulary import END_FLAGS, MASKS, VAGUE_MASKS, plain

_SUSPICIOUS_ROWS = 10  # Fewer rows of zeros can well be real steps, and get no warning.


def drop_padding(tape: Tape, findings: Findings) -> Tape:
    """Remove the rows of zeros that follow the last step."""
    ends = tape.ends
    smallest_first = sorted(tape.steps.values(), key=row_bytes)  # To read least of the large ones.
    indexed = ends is not None and "episode_id" not in tape.roles.key
    earliest = int(ends[-1]) if ends is not None and indexed else 0
    rows = start_of_zeros(smallest_first, earliest, tape.rows)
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
    log: dict[str, LogValue], rows: int, roles: Roles, findings: Findings
) -> int:
    """Cut one episode of a list to the length that it gives itself, and return that length."""
    real = rows
    for key, value in log.items():
        name = plain(key)
        role = roles.role.get(key)
        if role == "lengths" and isinstance(value, int):
            length = value
            sure = False
        elif isinstance(value, ARRAYS) and len(value) == rows > 0 and not is_text(value):
            if name not in (*MASKS, *VAGUE_MASKS) and (role not in END_FLAGS or role == "not_done"):
                continue
            length = int(np.flatnonzero(any_in_row(value[:])).max(initial=-1)) + 1
            sure = name in MASKS
        else:
            continue
        # A length, a vague mask or a flag may mean something else, so blank rows must follow.
        if length < real and (sure or (length > 0 and _is_blank(log, roles, length, rows))):
            real = length
    if real < rows:
        findings.rows["padding"] += rows - real
        for key, value in log.items():
            if isinstance(value, ARRAYS) and len(value) - rows in (0, 1):
                log[key] = window(value, 0, real + len(value) - rows)
    return real


def _is_blank(log: dict[str, LogValue], roles: Roles, start: int, stop: int) -> bool:
    """Whether the observations, actions and rewards are all zero in these rows."""
    for key in roles.keys_of(*CORE_ROLES):
        array = log.get(key)
        if not isinstance(array, ARRAYS) or is_text(array):
            continue
        # The first row may hold the final observation, if a blank row follows to show it.
        may_hold_final = roles.role[key] == "observation" and stop - start > 1
        first = start + 1 if may_hold_final else start
        if array[first:stop].any():
            return False
    return True


def _observes_vector(tape: Tape, row: int) -> bool:
    """Whether a row's observation has several numbers, which are not all zero."""
    observed = (array[row : row + 1] for array in tape.arrays("observation").values())
    return any(values.size > 1 and not is_text(values) and values.any() for values in observed)


def start_of_zeros(arrays: Iterable[Array], start: int, stop: int) -> int:
    """The row from which all these arrays are zero up to `stop`, but no earlier than `start`."""
    for array in arrays:
        if start < stop and not is_text(array):
            for rows in slabs(array, start, stop):
                used = np.flatnonzero(any_in_row(array[rows]))
                if len(used):
                    start = rows.start + int(used[-1]) + 1
    return start
