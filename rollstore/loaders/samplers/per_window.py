"""What the samplers that keep a number for each window have in common."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np

from rollstore.episode import Floats, Ints, Values
from rollstore.loaders.compiling import compiled, random_bits, random_unit
from rollstore.loaders.samplers.base import Adaptive, Sampler, Space
from rollstore.loaders.samplers.window import Addresses
from rollstore.loaders.sources.episode_values import EpisodeValues
from rollstore.randomness import key_of


class PerWindow(Adaptive):
    """Draws that keep a value for each window, as the leaves of a weight tree."""

    def __init__(self, space: Space, vacant: float, fresh: float) -> None:
        super().__init__(space)
        self.episode_values = EpisodeValues(np.array(vacant))
        self.fresh = fresh  # What a new window starts with.
        self.drawn = 0  # How many batches have been drawn.
        self._set_space(space)

    @abstractmethod
    def build_tree(self) -> None:
        """Build the tree on `episode_values.values`."""

    @abstractmethod
    def update_tree(self, places: Ints) -> None:
        """Tell the tree that these leaves were written."""

    def follow(self, space: Space, sampler: Sampler) -> Self:
        self._set_space(space)
        return self

    def random(self, count: int, attempt: int = 0) -> Floats:
        """Numbers from 0 up to 1 for the next batch."""
        _fill_random(key_of(self.space.seed, "leaf", self.drawn, attempt), out := np.empty(count))
        return out

    def addresses(self, places: Ints, weight: Values | None = None) -> Addresses:
        episodes, numbers = self.episode_values.owners(places)
        return Addresses(episodes, self.space.window.starts(numbers), weight)

    def state(self) -> dict[str, Any]:
        return {"drawn": self.drawn, "fresh": self.fresh, "windows": self.episode_values.state()}

    def load(self, state: dict[str, Any]) -> None:
        self.drawn, self.fresh = state["drawn"], state["fresh"]
        self.episode_values.load(state["windows"])
        self.build_tree()

    def _set_space(self, space: Space) -> None:
        self.space = space
        keys, origins = space.population.keys, space.population.origins
        places = self.episode_values.follow(
            keys, origins, origins + space.counts, self.fresh
        ).places
        if places is None:
            self.build_tree()
        else:
            self.update_tree(places)


@compiled
def _fill_random(key: Any, out: Any) -> None:
    for i in range(len(out)):
        out[i] = random_unit(random_bits(key, i))
