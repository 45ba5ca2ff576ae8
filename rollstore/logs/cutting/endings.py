"""Deciding how each episode ended."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollstore.episode import Bools, Ints
from rollstore.logs.cutting.absorbing.rows import Absorbing
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.flags import Flags
from rollstore.recipe import Recipe


class Endings(NamedTuple):
    """One value per episode. The flags are those to store on its last row."""

    names: NDArray[np.str_]
    terminated: Bools
    truncated: Bools


def decide_endings(
    last: Ints, lengths: Ints, flags: Flags, filler: Absorbing, recipe: Recipe, findings: Findings
) -> Endings:
    terminated, truncated, done = flags.terminated[last], flags.truncated[last], flags.done[last]
    if filler.terminal is not None:
        terminated |= filler.terminal[last] & ~truncated
        truncated |= done & ~terminated
        done[:] = False
    if (limit := recipe.cut.time_limit) is not None:
        truncated |= (lengths >= limit) & ~terminated
        terminated |= done & ~truncated
        done[:] = False
    if recipe.cut.done_means is not None:
        (terminated if recipe.cut.done_means == "terminated" else truncated)[done] = True
        done[:] = False

    flagged = terminated | truncated | done
    unfinished = np.zeros(len(last), bool)
    if not flagged[-1]:
        if flags.edges[last[-1]]:  # The layout ends it, but every other episode has a flag.
            unfinished[-1] = len(last) > 1 and flagged[:-1].all()
        else:
            unfinished[-1] = flags.recorded or len(last) > 1
    _warn_of_time_limit(lengths[done], findings)
    names = np.select(
        [terminated, truncated, done, unfinished],
        ["terminated", "truncated", "done", "unfinished"],
        "unknown",
    )
    return Endings(names, terminated | done, truncated)


def _warn_of_time_limit(lengths: Ints, findings: Findings) -> None:
    """Many episodes that are `done` at the greatest length have probably run out of time."""
    longest = int(lengths.max(initial=0))
    count = int((lengths == longest).sum())
    if longest > 1 and count > 1 and (count == len(lengths) or count > max(2, len(lengths) / 20)):
        findings.warn(
            f"{'All its' if count == len(lengths) else 'Many'} episodes are done after exactly "
            f"{longest} steps, which is probably a time limit. They were stored as terminated. "
            f"Set cut.time_limit = {longest} in a recipe to store them as truncated.",
            "time_limit",
        )
