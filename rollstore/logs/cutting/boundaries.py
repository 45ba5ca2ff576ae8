"""Deciding the last row of each episode, from flags, the layout and the data's continuity."""

import numpy as np

from rollstore.episode import Bools
from rollstore.errors import SourceError
from rollstore.logs.compare import MOST_BREAKS
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.flags import Flags
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.recipe import Recipe


def flags_end_episodes(
    tape: Tape, flags: Flags, inner: Bools, edges: Bools, breaks: Bools | None, recipe: Recipe
) -> bool:
    """Whether the `inner` flags, which lie within the layout's own episodes, end episodes too."""
    if not inner.any():
        return True
    if recipe.cut.boundary != "auto":
        return recipe.cut.boundary == "flags"
    if not flags.edges.any():
        return True
    if flags.agents is not None or (breaks is not None and breaks[inner].all()):
        return True
    # A flag that stays set from some step to the episode's end marks success.
    rows = np.flatnonzero(inner[:-1])
    if tape.whole_pieces or (inner | (edges & flags.ended))[rows + 1].all():
        return False
    raise SourceError(
        f"An end flag is set at row {tape.source_rows(rows[:1])[0]}, inside one of its episodes. "
        'In a recipe, set cut.boundary = "flags" if such flags end episodes, or "layout" if they '
        "mean something else, such as success."
    )


def unflagged_ends(within: Bools, breaks: Bools, recipe: Recipe, findings: Findings) -> Bools:
    """The rows `within` episodes whose next observation is not the next row's observation."""
    missing = within & breaks
    if not missing.any():
        return missing
    share = missing.sum() / within.sum()
    if share > MOST_BREAKS and recipe.cut.next_observation != "cut":
        raise SourceError(
            f"At {share:.0%} of its steps the next observation is not the next row's observation, "
            "so the rows may be shuffled or hold n-step targets. In a recipe, set "
            'cut.next_observation = "keep" to store it as a field of its own, or "cut" to end an '
            "episode at each such step. If environments take turns, name the key of their ids with "
            "roles.env_id."
        )
    if recipe.cut.next_observation != "cut":
        findings.warn(
            "At some unflagged rows the next observation is not the next row's observation. "
            "Episodes were cut there, with the ending 'unknown'.",
            "missing_flags",
        )
    return missing
