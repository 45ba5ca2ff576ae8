"""Finding absorbing rows: the filler that some writers put after an episode's end.

A convention is a module with `find(tape, flags, recipe, findings)`. It only marks rows. They are
removed after the boundaries are known, because an episode's flag may sit on its filler.
"""

import numpy as np

from rollstore.recipe import Recipe
from rollstore.tasks.cutting.absorbing import fakes, indicator, repeat
from rollstore.tasks.cutting.absorbing.filler import Filler
from rollstore.tasks.findings import Findings
from rollstore.tasks.layouts.flags import Flags
from rollstore.tasks.layouts.tape import Tape

_CONVENTIONS = {"fakes": fakes.find, "indicator": indicator.find, "repeat": repeat.find}


def find_filler(tape: Tape, flags: Flags, recipe: Recipe, findings: Findings) -> Filler:
    for name, find in _CONVENTIONS.items():
        if recipe.cut.absorbing in ("auto", name):
            filler = find(tape, flags, recipe, findings)
            if filler is not None:
                if filler.rows.any():
                    findings.reasons["cut.absorbing"] = (
                        f"it has absorbing rows, of the kind '{name}'"
                    )
                return filler
    return Filler(np.zeros(tape.rows, bool))
