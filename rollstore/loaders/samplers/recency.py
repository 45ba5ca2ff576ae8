"""Sampling that favours some ages of episode."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from rollstore.errors import UsageError
from rollstore.loaders.samplers.base import Draws, Sampler, Space
from rollstore.loaders.samplers.weighted import WeightedDraws, checked_weights


@dataclass(frozen=True)
class Recency(Sampler):
    """k weights for k buckets of episodes, oldest first. They need not sum to 1.

    Of the n episodes that are long enough, each bucket has n // k, and the last also has the
    remainder. Episodes of a bucket are equally likely. While n < k, they are drawn by length.
    `around_step` is as for `ByEpisode`.
    """

    weights: Sequence[float]
    _: KW_ONLY
    around_step: bool = False

    def __post_init__(self) -> None:
        weights = checked_weights("Recency", self.weights)
        object.__setattr__(self, "weights", tuple(weights.tolist()))

    def bind(self, space: Space) -> Draws:
        if space.population.source_count > 1:
            raise UsageError("Recency goes by the order of ids, so give the loader just one store.")
        weights, usable = space.population.lengths.astype(np.float64), space.counts > 0
        each, remainder = divmod(int(usable.sum()), len(self.weights))
        if each:
            sizes = np.array([each] * (len(self.weights) - 1) + [each + remainder])
            weights[usable] = np.repeat(np.divide(self.weights, sizes), sizes)
        return WeightedDraws(space, weights, self.around_step)
