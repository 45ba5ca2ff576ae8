"""An indicator dimension, as DAC and ValueDICE write: the absorbing state is [0, ..., 0, 1]."""

import numpy as np

from rollstore.episode import Bools
from rollstore.logs.arrays import Array, is_text, slabs
from rollstore.logs.cutting.absorbing.rows import (
    Absorbing,
    is_one_hot,
    rows_before,
    runs,
    touches,
    unrewarded,
)
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.flags import Flags
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.recipe import Recipe


def find(tape: Tape, flags: Flags, recipe: Recipe, findings: Findings) -> Absorbing | None:
    """The rows in the absorbing state. None if there are none, or if they may be real steps."""
    found = tape.arrays("observation")
    if len(found) != 1:
        return None
    [(key, observation)] = found.items()
    rows = _absorbing_states(observation)
    if rows is None or not rows.any():
        return None
    following = tape.following(key)
    leads_there = None if following is None else _absorbing_states(following)
    masked = flags.mask is not None and np.array_equal(flags.mask == -1, rows)
    sure = masked or recipe.cut.absorbing == "indicator"
    if not sure and (is_one_hot(observation) or not _loops(tape, flags, rows, key, leads_there)):
        findings.warn(
            "Some observations are [0, ..., 0, 1], which may be an absorbing state. The rows were "
            'kept. Set cut.absorbing to "indicator" in a recipe to drop them, or to "none".',
            "absorbing",
        )
        return None
    return Absorbing(rows, _terminal(flags, rows, leads_there))


def _absorbing_states(array: Array) -> Bools | None:
    """The rows in the absorbing state. None unless the last dimension is 1 there, and else 0."""
    if array.ndim != 2 or array.shape[1] < 2 or is_text(array):
        return None
    rows = np.zeros(len(array), bool)
    for span in slabs(array):
        values = array[span]
        marked = values[:, -1] != 0
        rows[span] = marked
        if (values[marked, -1] != 1).any() or values[marked, :-1].any():
            return None
    return rows


def _loops(tape: Tape, flags: Flags, rows: Bools, key: str, leads_there: Bools | None) -> bool:
    """Whether the rows are a zero-reward self-loop after an end."""
    if not unrewarded(tape)[rows].all():
        return False
    starts, stops = runs(rows)
    at_end = touches(flags.ended | flags.edges, starts, stops) | (stops == tape.rows)
    if leads_there is not None and key not in tape.later:
        return bool(leads_there[rows].all())
    # With no next observations of its own, a log shows the loop by a flag or by a repeat.
    return bool((at_end | (stops - starts > 1)).all())


def _terminal(flags: Flags, rows: Bools, leads_there: Bools | None) -> Bools | None:
    """The real rows that led to the absorbing state, or None if the log does not tell.

    DAC may put all its absorbing rows at the end, away from the episodes that they follow.
    """
    before = rows_before(rows)
    starts, stops = runs(rows)
    if len(starts) > 1 or stops[0] < len(rows):
        return before if leads_there is None else before | (leads_there & ~rows)
    if leads_there is not None:
        entering = leads_there & ~rows
        return entering if entering.any() else before
    if flags.mask is not None and (flags.mask == 0).any():
        return np.asarray(flags.mask == 0)
    alone = not (flags.ended & ~rows & ~before).any()
    return before if alone else None
