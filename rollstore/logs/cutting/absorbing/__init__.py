"""Finding absorbing rows, which some writers put after an episode's end and which are no steps.

A convention is a module with `find(tape, flags, recipe, findings)`, which gives None if the log
does not follow it. It only marks rows. They are removed after the boundaries are known, because
an episode's flag may sit on one of its absorbing rows.
"""

import numpy as np

from rollstore.logs.cutting.absorbing import fakes, indicator, repeat
from rollstore.logs.cutting.absorbing.rows import Absorbing
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.flags import Flags
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.recipe import Recipe

_CONVENTIONS = {"fakes": fakes.find, "indicator": indicator.find, "repeat": repeat.find}


def find_absorbing(tape: Tape, flags: Flags, recipe: Recipe, findings: Findings) -> Absorbing:
    """The absorbing rows of a tape, by the first convention that it follows."""
    for name, find in _CONVENTIONS.items():
        if recipe.cut.absorbing not in ("auto", name):
            continue
        absorbing = find(tape, flags, recipe, findings)
        if absorbing is not None:
            if absorbing.rows.any():
                findings.reasons["cut.absorbing"] = f"it has absorbing rows, of the kind '{name}'"
            return absorbing
    return Absorbing(np.zeros(tape.rows, bool))
