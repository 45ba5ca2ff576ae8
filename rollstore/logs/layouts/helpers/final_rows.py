"""Rows that hold an episode's final observation, and show it by having no action.

A table's blank cell is read as NaN. No agent takes that action, so unlike 0 it is proof.
"""

from dataclasses import replace

import numpy as np

from rollstore.episode import Bools, Values
from rollstore.logs.arrays import Array, all_in_row
from rollstore.logs.layouts.helpers.evidence import following, marking, passing
from rollstore.logs.layouts.helpers.flags import Flags
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.logs.vocabulary import SIGNALS


def lacking(tape: Tape, role: str, rows: Bools) -> Bools:
    """Those of these rows in which a role has only NaN."""
    arrays = tape.arrays(role).values()
    if not arrays or any(array.dtype.kind != "f" for array in arrays):
        return np.zeros_like(rows)
    return passing(arrays, rows, _is_nan)


def final_rows(tape: Tape, flags: Flags) -> Bools:
    """The rows with an observation and no action that lie where an episode may end."""
    end = marking(np.array([-1]), tape.rows)
    if flags.edges.any():
        ends = flags.edges | end
    elif flags.recorded:
        ends = flags.ended | following(flags.ended) | end
    else:  # Then these rows are all that marks ends, and the log must close with one.
        ends = np.full(tape.rows, lacking(tape, "action", end).any())
    blank = lacking(tape, "action", ends)
    return blank & ~lacking(tape, "observation", blank)


def with_blank_flags_unset(tape: Tape) -> Tape:
    """The tape with no flag set where a row has neither an action nor a value for that flag."""
    steps = dict(tape.steps)
    for key, array in tape.arrays(*SIGNALS).items():
        if array.dtype.kind == "f" and (blank := _is_nan(array[:])).any():
            steps[key] = flag = np.array(array[:])
            flag[lacking(tape, "action", blank)] = tape.roles.role[key] == "not_done"
    return replace(tape, steps=steps)


def are_mostly_blank(following: Array, last: Bools) -> bool:
    """Whether most final values are only NaN, as where `next_state` is None at a termination."""
    is_float = following.dtype.kind == "f"
    return is_float and bool(2 * passing([following], last, _is_nan).sum() > last.sum())


def _is_nan(values: Values, before: Values | None = None) -> Bools:
    return all_in_row(np.isnan(values))
