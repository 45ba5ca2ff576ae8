"""Episode ends that only show in a column such as `step`, where it starts to count again."""

from dataclasses import replace

import numpy as np

from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.flags import flagged_ends
from rollstore.logs.layouts.helpers.roles import named_keys
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.logs.vocabulary import STEP_COUNTERS, plain
from rollstore.recipe import Recipe


def with_counted_ends(tape: Tape, recipe: Recipe, findings: Findings) -> Tape:
    """The tape cut where its counter restarts, if that adds to its flags and agrees with them."""
    is_settled = recipe.roles.first is not None or recipe.cut.boundary != "auto"
    id_key = tape.roles.key.get("episode_id")
    is_indexed = tape.ends is not None and id_key not in tape.steps
    if is_settled or is_indexed or tape.later or tape.observation_twins():
        return tape
    named = named_keys(recipe.roles).get("time")
    for key, array in tape.steps.items():
        is_counter = plain(key) in STEP_COUNTERS or key == named
        if not is_counter or array.ndim != 1 or array.dtype.kind not in "iuf":
            continue
        counts = array[:]
        starts = np.flatnonzero(counts[1:] != counts[:-1] + 1) + 1
        if set(counts[starts].tolist()) not in ({0}, {1}):
            continue
        ends, flagged = np.append(starts, tape.rows), flagged_ends(tape, recipe)
        unflagged = np.setdiff1d(starts, flagged)
        # A counter that stands still is in padding, or in the rows of several agents.
        stands_still = (counts[unflagged] >= counts[unflagged - 1]).any()
        if stands_still or not len(unflagged) or not np.isin(flagged, ends).all():
            continue
        if tape.ends is not None:
            findings.doubt(
                f"'{key}' starts to count again where '{id_key}' stays the same. If episodes start "
                "there, set roles.episode_id = false in a recipe; if not, roles.first = false."
            )
            return tape
        findings.warn(
            f"Episodes were cut where '{key}' starts to count again. If it counts something else, "
            "set roles.first = false in a recipe.",
            "missing_flags",
        )
        return replace(tape, ends=ends)
    return tape
