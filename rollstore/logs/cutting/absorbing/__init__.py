"""Finding absorbing rows: the filler that some writers put after an episode's end.

A convention is a module with `find(tape, flags, recipe, findings)`. It only marks rows. They are
removed after the boundaries are known, because an episode's flag may sit on its filler.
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
    for name, find in _CONVENTIONS.items():
        if recipe.cut.absorbing in ("auto", name):
            filler = find(tape, flags, recipe, findings)
            if filler is not None:
                if filler.rows.any():
                    findings.reasons["cut.absorbing"] = (
                        f"it has absorbing rows, of the kind '{name}'"
                    )
                return filler
    return Absorbing(np.zeros(tape.rows, bool))
