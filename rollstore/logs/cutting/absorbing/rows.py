"""What the conventions for absorbing rows have in common."""

from dataclasses import dataclass

import numpy as np

from rollstore.episode import Bools, Ints, ranges
from rollstore.logs.layouts.helpers.evidence import is_zero, marking, passing, preceding
from rollstore.logs.layouts.helpers.tape import Tape


@dataclass(frozen=True)
class Absorbing:
    """Which rows of a tape are absorbing, and which real rows led to them."""

    rows: Bools
    # The real rows that led to absorption, if the convention tells. Writers add absorbing rows
    # after true terminations only, so any other end in the same log is a time limit.
    terminal: Bools | None = None


def mark_runs(starts: Ints, stops: Ints, size: int) -> Bools:
    """The reverse of `runs`: `size` rows, which are True within the runs."""
    return marking(ranges(starts, stops - starts), size)


def touches(marks: Bools, starts: Ints, stops: Ints) -> Bools:
    """For each run, whether a mark is on one of its rows or on the row before it."""
    seen = np.append(0, np.cumsum(marks))
    return np.asarray(seen[stops] > seen[np.maximum(starts - 1, 0)])


def rows_before(rows: Bools) -> Bools:
    """The row that comes just before each run."""
    return np.asarray(preceding(rows) & ~rows)


def all_zero(tape: Tape, role: str, rows: Bools) -> bool:
    """Whether a role is zero in all these rows. It is if the log lacks it."""
    return bool(passing(tape.arrays(role).values(), rows, is_zero)[rows].all())
