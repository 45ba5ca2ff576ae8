"""A repeated terminal row: the last observation comes again, with the flag still set."""

from math import prod

import numpy as np

from rollstore.episode import Bools
from rollstore.logs.arrays import Array
from rollstore.logs.compare import mismatches
from rollstore.logs.cutting.absorbing.rows import Absorbing, is_one_hot, rows_before, unrewarded
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.flags import Flags
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.recipe import Recipe

_SAMPLE = 1000  # States are read a row at a time, so only this many are compared.
_WIDEST_DISCRETE_STATE = 16  # A state of so few whole numbers can well come again by chance.


def find(tape: Tape, flags: Flags, recipe: Recipe, findings: Findings) -> Absorbing | None:
    """The rows that repeat an episode's last state. None if there are none, or if in doubt."""
    ended = flags.ended
    found = tape.arrays("observation")
    after_end = ended & _next_rows(ended & ~flags.edges)
    if not found or not after_end.any():
        return None
    if recipe.cut.absorbing == "repeat":
        return Absorbing(after_end)
    twins = tape.observation_twins()
    zero = unrewarded(tape)
    stays = ~mismatches([(array, array) for array in found.values()], tape.rows, shift=1)
    rows = after_end & _next_rows(stays)
    # The first repeat may show the state that the last real step led to, and so differ from the
    # row before it. The log's next observation confirms that, or else the repeat that follows.
    if twins:
        rows |= after_end & _next_rows(~mismatches(twins, tape.rows, shift=1))
    else:
        rows |= after_end & zero & rows_before(rows) & ~_next_rows(rows)
    if rows.any() and not ended.all() and zero[rows].all():
        loops = ~mismatches(twins, tape.rows, shift=0)
        # A copy of the whole last row leads where that row led, and not to itself.
        copied = _next_rows(~mismatches([(then, then) for then, _ in twins], tape.rows, shift=1))
        proven = bool(twins) and loops[rows].all() and not all(map(is_one_hot, found.values()))
        likely = (tape.arrays("reward") or twins) and (loops | copied)[rows].all()
        if proven or (likely and not _could_start_episodes(list(found.values()), rows, ended)):
            return Absorbing(rows)
    if rows.any():
        findings.warn(
            "Some rows are flagged straight after an episode's end, and may be repeats of its last "
            'state. They were kept. Set cut.absorbing to "repeat" in a recipe to drop them, or to '
            '"none".',
            "absorbing",
        )
    elif not flags.edges.any() and not ended.all():
        findings.warn(
            "Some rows are flagged straight after an episode's end, and were kept as episodes of "
            "one step. If the flag marks success, set roles.terminated = false or roles.done = "
            'false in a recipe. If they are filler, set cut.absorbing = "repeat".',
            "absorbing",
        )
    return None


def _could_start_episodes(arrays: list[Array], rows: Bools, ended: Bools) -> bool:
    """Whether the rows may be real one-step episodes, which repeat where states are few."""
    if all(map(_has_few_states, arrays)):
        return True
    starts = np.append(True, ended[:-1]) & ~ended
    return not _states(arrays, rows).isdisjoint(_states(arrays, starts))


def _has_few_states(array: Array) -> bool:
    discrete = array.dtype.kind in "biu" and prod(array.shape[1:]) <= _WIDEST_DISCRETE_STATE
    return is_one_hot(array) or discrete


def _states(arrays: list[Array], rows: Bools) -> set[tuple[bytes, ...]]:
    sample = np.flatnonzero(rows)[:_SAMPLE].tolist()
    return {tuple(array[row : row + 1].tobytes() for array in arrays) for row in sample}


def _next_rows(rows: Bools) -> Bools:
    """The row after each of these rows."""
    return np.append(False, rows[:-1])
