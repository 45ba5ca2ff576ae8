"""Whether the last step of each episode of an RLDS dataset is a dummy.

RLDS defines the action and reward under `is_last` as meaningless, and its own writers leave them
blank. Many datasets of Open X-Embodiment log a real step there, often with the only reward.
"""

import numpy as np

from rollstore.episode import Bools
from rollstore.logs.arrays import any_in_row
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.evidence import is_zero, passing
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.recipe import Recipe


def with_rlds_dummy_row(tapes: list[Tape], recipe: Recipe, findings: Findings) -> Recipe:
    """The recipe with `read.dummy_row` settled. A row goes only if it is marked and is blank."""
    if recipe.read.dummy_row != "auto":
        return recipe
    marked = [(tape, _marked(tape)) for tape in tapes]
    if not any(last.any() for _, last in marked):
        side, reason = "none", "no step is marked `is_last`"
    elif all(_ends_on_dummies(tape, last) for tape, last in marked):
        side, reason = "last", "each episode ends on a blank action and reward under `is_last`"
    else:
        side, reason = "none", "not every episode ends on a blank step under `is_last`"
        findings.doubt(
            f"All its rows were kept as steps, because {reason}. RLDS means that row to hold only "
            'the final observation. If it does, set read.dummy_row = "last" in a recipe; if not, '
            'read.dummy_row = "none".'
        )
    findings.decided("read.dummy_row", side, reason)
    return recipe.changed("read", dummy_row=side)


def _marked(tape: Tape) -> Bools:
    flags = (any_in_row(array[:]) for array in tape.arrays("last").values())
    return next(flags, np.zeros(tape.rows, bool))


def _ends_on_dummies(tape: Tape, last: Bools) -> bool:
    arrays = tape.arrays("action", "reward").values()
    is_whole = tape.ends is not None and last[tape.ends - 1].all() and not tape.later
    return bool(arrays and is_whole and passing(arrays, last, is_zero)[last].all())
