"""What the conventions for absorbing rows have in common."""

from dataclasses import dataclass

import numpy as np

from rollstore.episode import Bools, Ints, ranges
from rollstore.logs.arrays import Array, any_in_row, flat_rows, is_text, slabs
from rollstore.logs.layouts.helpers.tape import Tape


@dataclass(frozen=True)
class Absorbing:
    """Which rows of a tape are absorbing, and which real rows led to them."""

    rows: Bools
    # The real rows that led to absorption, if the convention tells. Writers add absorbing rows
    # after true terminations only, so any other end in the same log is a time limit.
    terminal: Bools | None = None


def runs(rows: Bools) -> tuple[Ints, Ints]:
    """Where each run of True starts and stops."""
    changes = np.flatnonzero(np.diff(rows, prepend=False, append=False))
    return changes[0::2], changes[1::2]


def mark_runs(starts: Ints, stops: Ints, size: int) -> Bools:
    """The reverse of `runs`: `size` rows, which are True within the runs."""
    rows = np.zeros(size, bool)
    rows[ranges(starts, stops - starts)] = True
    return rows


def touches(marks: Bools, starts: Ints, stops: Ints) -> Bools:
    """For each run, whether a mark is on one of its rows or on the row before it."""
    seen = np.append(0, np.cumsum(marks))
    return np.asarray(seen[stops] > seen[np.maximum(starts - 1, 0)])


def rows_before(rows: Bools) -> Bools:
    """The row that comes just before each run."""
    return np.asarray(np.append(rows[1:], False) & ~rows)


def unrewarded(tape: Tape) -> Bools:
    """The rows whose reward is zero. That is all of them if the log has no reward."""
    zero = np.ones(tape.rows, bool)
    for reward in tape.arrays("reward").values():
        zero &= ~any_in_row(reward[:])
    return zero


def is_one_hot(array: Array) -> bool:
    """Whether no row has more than a single 1. Such data can look absorbing by chance."""
    slices = (flat_rows(array[span]) for span in slabs(array))
    one_hot = (((rows == 0) | (rows == 1)).all() and rows.sum(1).max() <= 1 for rows in slices)
    return array.ndim > 1 and not is_text(array) and all(one_hot)
