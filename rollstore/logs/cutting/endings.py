"""Deciding how each episode ended."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollstore.episode import Bools, Ints
from rollstore.logs.cutting.absorbing.rows import Absorbing
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.flags import Flags
from rollstore.recipe import Recipe

# A few episodes can have the greatest length by chance. A time limit shows in more than this
# many of them, and in more than one in so many.
_MOST_BY_CHANCE = 2
_BY_CHANCE_ONE_IN = 20
# It also shows in this many, if fewer episodes come within a share of that length.
_PILE = 10
_NEARLY = 0.75


class Endings(NamedTuple):
    """How each episode ended, by name, and the flags to store on its last row."""

    names: NDArray[np.str_]
    terminated: Bools
    truncated: Bools

    def take(self, which: Ints) -> "Endings":
        return Endings(
            names=self.names[which],
            terminated=self.terminated[which],
            truncated=self.truncated[which],
        )


def decide_endings(
    last: Ints,
    lengths: Ints,
    lacks_start: Bools,
    flags: Flags,
    absorbing: Absorbing,
    recipe: Recipe,
    findings: Findings,
) -> Endings:
    """The ending of each episode, given its `last` row.

    A `done` flag gives no cause. The absorbing rows may tell it, or else the recipe's
    `cut.time_limit`, or else its `cut.done_means`. An episode that `lacks_start` is longer than
    its rows, so it may have reached the time limit however few they are.
    """
    terminated, truncated, done = flags.terminated[last], flags.truncated[last], flags.done[last]
    if not recipe.cut.trust_terminated:
        terminated, done = terminated & False, done | (terminated & ~truncated)
    if absorbing.terminal is not None:
        terminated |= absorbing.terminal[last] & ~truncated
        truncated |= done & ~terminated
        done[:] = False
    if (limit := recipe.cut.time_limit) is not None:
        truncated |= (lengths >= limit) & ~terminated
        terminated |= done & ~truncated & ~lacks_start
        done &= ~(terminated | truncated)
    if recipe.cut.done_means is not None:
        if recipe.cut.done_means == "terminated":
            terminated |= done
        else:
            truncated |= done
        done[:] = False

    flagged = terminated | truncated | done
    unfinished = np.zeros(len(last), bool)
    if not flagged[-1]:
        if flags.edges[last[-1]]:  # The layout ends it, but every other episode has a flag.
            unfinished[-1] = len(last) > 1 and flagged[:-1].all()
        else:
            unfinished[-1] = flags.recorded or len(last) > 1
    _warn_of_time_limit(lengths[done], "done", findings)
    if not truncated.any() and recipe.cut.time_limit is None and recipe.cut.done_means is None:
        _warn_of_time_limit(lengths[terminated], "terminated", findings)
    names = np.select(
        [terminated, truncated, done, unfinished],
        ["terminated", "truncated", "done", "unfinished"],
        "unknown",
    )
    return Endings(names=names, terminated=terminated | done, truncated=truncated)


def _warn_of_time_limit(lengths: Ints, ending: str, findings: Findings) -> None:
    """Warn if many episodes with this ending have the greatest length, as after a time limit."""
    longest = int(lengths.max(initial=0))
    count = int((lengths == longest).sum())
    many = count > max(_MOST_BY_CHANCE, len(lengths) / _BY_CHANCE_ONE_IN)
    # Lengths thin out towards the greatest, unless a limit cuts the long ones short.
    nearly = int(((lengths >= _NEARLY * longest) & (lengths < longest)).sum())
    many |= count >= _PILE and count > nearly
    if longest > 1 and (many or (ending == "done" and count == len(lengths) > 1)):
        distrust = " and cut.trust_terminated = false" if ending == "terminated" else ""
        findings.warn(
            f"{'All its' if count == len(lengths) else 'Many'} episodes are {ending} after exactly "
            f"{longest} steps, which is probably a time limit. They were stored as terminated. "
            f"Set cut.time_limit = {longest}{distrust} in a recipe to store them as truncated.",
            "time_limit",
        )
