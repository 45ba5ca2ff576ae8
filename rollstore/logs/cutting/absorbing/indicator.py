"""An indicator dimension, as DAC and ValueDICE write: the absorbing state is [0, ..., 0, 1]."""

import numpy as np

from rollstore.episode import Bools
from rollstore.logs.arrays import Array, is_text, slabs
from rollstore.logs.cutting.absorbing.rows import Absorbing, all_zero, rows_before, touches
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.evidence import has_few_states, runs, sample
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
    if not (masked or recipe.cut.absorbing == "indicator"):
        if _is_passed_through(tape, flags, rows):
            return None
        if not _loops(tape, flags, rows, leads_there):
            findings.doubt(
                "Some observations are [0, ..., 0, 1], which may be an absorbing state. The rows "
                'were kept. In a recipe, set cut.absorbing to "indicator" to drop them, '
                'or to "none".',
                "absorbing",
            )
            return None
        findings.warn(
            "Some observations are [0, ..., 0, 1], and their rows were dropped as absorbing. Set "
            'cut.absorbing to "indicator" in a recipe to confirm that, or to "none" to keep them.'
        )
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


def _is_passed_through(tape: Tape, flags: Flags, rows: Bools) -> bool:
    """Whether episodes visit the state and go on, in a log that marks where they do end."""
    ends, (starts, stops) = flags.ended | flags.edges, runs(rows)
    inside = ~touches(ends, starts, stops) & (starts > 0) & (stops < tape.rows)
    states = sample(tape.arrays("observation").values(), ~rows)
    return bool(flags.ended.any() and inside.any()) and has_few_states(states)


def _loops(tape: Tape, flags: Flags, rows: Bools, leads_there: Bools | None) -> bool:
    """Whether the rows are a loop after an end, in a state that no agent could come to rest in."""
    if rows.all() or not all_zero(tape, "reward", rows) or flags.truncated[rows].any():
        return False
    if has_few_states(sample(tape.arrays("observation").values(), ~rows)):
        return False
    starts, stops = runs(rows)
    ends = flags.ended | flags.edges
    if not (all_zero(tape, "action", rows) or ends[starts - 1].all()):
        return False
    if leads_there is not None and not leads_there[rows].all():
        return False
    if leads_there is not None and not tape.later:
        return True  # The next observations break off after each run, so it ends an episode.
    return bool((touches(ends, starts, stops) | (stops == tape.rows)).all())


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
