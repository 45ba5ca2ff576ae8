"""The actions in Stable-Baselines3's replay buffers, which its algorithms scale to [-1, 1]."""

from collections.abc import Mapping

import numpy as np

from rollstore.episode import Values
from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, Array, mapped, slabs
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import LogValue
from rollstore.logs.vocabulary import SHARES_OBSERVATIONS, plain
from rollstore.recipe import Recipe

NOTHING_TO_UNSCALE = (
    "The recipe sets read.unscale_actions, and it is not a replay buffer of Stable-Baselines3 with "
    "a bounded Box for its action space. Remove the setting, or move it to a [[sources]] entry."
)
_LARGEST_SCALED = 1 + 1e-5  # Scaling in float32 can round to a little over 1.


def unscaled(
    actions: Array, log: Mapping[str, LogValue], recipe: Recipe, findings: Findings
) -> Array:
    """The actions to store, given the written rows of a buffer's own.

    A buffer that a user's loop has filled looks the same and may hold true actions, so only the
    recipe can have them changed.
    """
    wanted = recipe.read.unscale_actions
    if wanted is False:
        return actions
    if (bounds := _bounds(actions, log)) is None:
        if wanted:
            raise SourceError(NOTHING_TO_UNSCALE)
        return actions
    low, high = bounds
    if (low == -1).all() and (high == 1).all():
        return actions
    scaled = not any((np.abs(actions[rows]) > _LARGEST_SCALED).any() for rows in slabs(actions))
    if wanted and not scaled:
        raise SourceError(
            "Some of its actions are outside [-1, 1], so they were not scaled. Remove "
            "read.unscale_actions from the recipe."
        )
    if wanted:  # In the order of Stable-Baselines3's own arithmetic, for the same bits.
        return mapped(actions, lambda a: (low + 0.5 * (a + 1) * (high - low)).astype(a.dtype))
    if scaled:
        findings.warn(
            "Its actions were stored as they are, within [-1, 1], but its action space has other "
            "bounds. The off-policy algorithms of Stable-Baselines3 scale them so. In a recipe, "
            "set read.unscale_actions = true to store what the environment received, or "
            "read.unscale_actions = false to keep them."
        )
    return actions


def _bounds(actions: Array, log: Mapping[str, LogValue]) -> tuple[Values, Values] | None:
    """The bounds of a replay buffer's action space. A rollout buffer scales nothing."""
    low, high = log.get("action_space.low"), log.get("action_space.high")
    is_replay = SHARES_OBSERVATIONS in map(plain, log) and actions.dtype.kind == "f"
    if not (is_replay and isinstance(low, ARRAYS) and isinstance(high, ARRAYS)):
        return None
    bounds = low[:].reshape(-1), high[:].reshape(-1)
    usable = (b.shape == actions.shape[2:] and b.dtype.kind == "f" for b in bounds)
    return bounds if all(usable) and np.isfinite(bounds).all() else None
