"""Sampling an episode first, and then a window in it."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from rollstore.arguments import one_of
from rollstore.errors import UsageError
from rollstore.loaders.samplers.base import Draws, Sampler, Space
from rollstore.loaders.samplers.weighted import WeightedDraws, checked_weights


@dataclass(frozen=True, eq=False)
class ByEpisode(Sampler):
    """An episode by its weight, and then one of its windows uniformly.

    Args:
        weights: "uniform", "length", or a number for each row of `store.episodes`.
        around_step: Pick a step uniformly instead, lay the window over it at a random place, and
            push the window back where it overhangs more than `pad` allows. Endings come up more
            often this way.
    """

    weights: Literal["uniform", "length"] | ArrayLike = "uniform"
    _: KW_ONLY
    around_step: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.weights, str):
            one_of("weights, unless it is a list of numbers,", self.weights, ("uniform", "length"))
        else:
            object.__setattr__(self, "weights", checked_weights("ByEpisode", self.weights))

    def bind(self, space: Space) -> Draws:
        lengths = space.population.lengths
        if isinstance(self.weights, str):
            weights = lengths if self.weights == "length" else np.ones_like(lengths)
            return WeightedDraws(space, weights.astype(np.float64), self.around_step)
        if len(given := np.asarray(self.weights)) != len(lengths):
            raise UsageError(
                f"ByEpisode has {len(given):,} weights for {len(lengths):,} episodes. Give one for "
                "each row of `episodes` of the selection that the loader has."
            )
        return _GivenDraws(space, given, self.around_step)

    def __repr__(self) -> str:
        return self.describe()


class _GivenDraws(WeightedDraws):
    """Draws by a user's weight for each episode, which refuse any change of episodes."""

    def follow(self, space: Space, sampler: Sampler) -> Draws:
        if not np.array_equal(space.population.keys, self.space.population.keys):
            raise UsageError(
                "The episodes have changed, and ByEpisode was given a weight for each of the old "
                'ones. Build a loader with new weights, or use "uniform", "length" or Recency.'
            )
        return sampler.bind(space)
