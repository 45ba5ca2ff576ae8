"""What the samplers that keep a number for each window have in common."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np

from rollstore.episode import Ints, Values
from rollstore.loaders.samplers.base import Adaptive, Sampler, Space
from rollstore.loaders.samplers.window import Addresses
from rollstore.loaders.sources.episode_values import EpisodeValues
from rollstore.randomness import Bits, bits, key_of


class PerWindow(Adaptive):
    """The numbers are the leaves of trees, and they stay with their episodes."""

    def __init__(self, space: Space, vacant: float, fresh: float) -> None:
        super().__init__(space)
        self.arena = EpisodeValues(np.array(vacant))
        self.fresh = fresh  # What a new window starts with.
        self.drawn = 0  # Batches.
        self._take(space)

    @abstractmethod
    def plant(self) -> None:
        """Build the trees on `arena.values`."""

    @abstractmethod
    def changed(self, places: Ints) -> None:
        """Tell the trees that these leaves were written."""

    def follow(self, space: Space, sampler: Sampler) -> Self:
        self._take(space)
        return self

    def random(self, count: int, attempt: int = 0) -> Bits:
        return bits(key_of(self.space.seed, "leaf", self.drawn, attempt), np.arange(count))

    def addresses(self, places: Ints, weight: Values | None = None) -> Addresses:
        episodes, numbers = self.arena.owners(places)
        return Addresses(episodes, self.space.window.starts(numbers), weight)

    def state(self) -> dict[str, Any]:
        return {"drawn": self.drawn, "fresh": self.fresh, "windows": self.arena.state()}

    def load(self, state: dict[str, Any]) -> None:
        self.drawn, self.fresh = state["drawn"], state["fresh"]
        self.arena.load(state["windows"])
        self.plant()

    def _take(self, space: Space) -> None:
        self.space = space
        keys, _, origins, _ = space.population
        places = self.arena.follow(keys, origins, origins + space.counts, self.fresh).places
        if places is None:
            self.plant()
        else:
            self.changed(places)
