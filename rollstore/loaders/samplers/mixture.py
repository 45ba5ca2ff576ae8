"""Sampling from several stores by weight."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rollstore.errors import TooFewError, UsageError
from rollstore.loaders.samplers.base import Draws, Sampler, Space
from rollstore.loaders.samplers.population import source_and_id
from rollstore.loaders.samplers.weighted import WeightedDraws, checked_weights


@dataclass(frozen=True)
class Mixture(Sampler):
    """One of the loader's list of stores by its weight, and then one of its windows uniformly.

    `batch.source` says which store each segment came from.
    """

    weights: Sequence[float]

    def __post_init__(self) -> None:
        weights = checked_weights("Mixture", self.weights)
        object.__setattr__(self, "weights", tuple(weights.tolist()))

    def bind(self, space: Space) -> Draws:
        count, weights = space.population.source_count, np.array(self.weights)
        if count != len(weights):
            raise UsageError(
                f"Mixture has {len(weights)} weights, and the loader has {count} to draw from. "
                "Give the loader a list of stores, with one weight for each."
            )
        sources, _ = source_and_id(space.population.keys)
        windows = np.bincount(sources, space.counts, count)
        empty = np.flatnonzero((windows == 0) & (weights > 0))
        if len(empty):
            raise TooFewError(
                f"Store {empty[0]} of the mixture has no episode that is long enough, so it cannot "
                "have its share. Leave it out, use a smaller length, or allow more padding."
            )
        return WeightedDraws(space, space.counts * (weights / np.maximum(windows, 1))[sources])
