"""Sampling that favours the windows that were drawn least."""

from dataclasses import dataclass

import numpy as np

from rollstore.arguments import number
from rollstore.episode import Floats, Ints
from rollstore.errors import TooFewError
from rollstore.loaders.samplers.base import Draws, Sampler, Space
from rollstore.loaders.samplers.per_window import PerWindow
from rollstore.loaders.samplers.weight_trees import VisitTree
from rollstore.loaders.samplers.window import Addresses

# Beyond these, the temperature makes no difference that any run could show.
_COLDEST, _HOTTEST = 1e-6, 1e15


@dataclass(frozen=True)
class VisitCount(Sampler):
    """A window's chance is proportional to `exp(-visits / temperature)`. None repeats in a batch.

    Temperature 0 always takes the least visited, and an infinite one is uniform.
    """

    temperature: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "temperature", number("temperature", self.temperature, 0))

    def bind(self, space: Space) -> Draws:
        return _VisitDraws(space, min(max(self.temperature, _COLDEST), _HOTTEST))


class _VisitDraws(PerWindow):
    def __init__(self, space: Space, temperature: float) -> None:
        self._temperature = temperature
        _require_windows(space)
        super().__init__(space, vacant=np.inf, fresh=0.0)

    def build_tree(self) -> None:
        self._tree = VisitTree(self.episode_values.values, self._temperature)

    def update_tree(self, places: Ints) -> None:
        self._tree.update(places)

    def follow(self, space: Space, sampler: Sampler) -> "_VisitDraws":
        _require_windows(space)
        return super().follow(space, sampler)

    def draw(self, epoch: int, batch: int) -> Addresses:
        """Draw with replacement and throw repeats away, which is the same as drawing without."""
        visits, missing = self.episode_values.values, self.space.batch_size
        chosen: list[tuple[Ints, Floats]] = []
        try:
            while missing:
                places = self._tree.draw(self.random(missing, len(chosen)))
                places = places[np.sort(np.unique(places, return_index=True)[1])]
                chosen.append((places, visits[places]))
                missing -= len(places)
                if missing:
                    visits[places] = np.inf
                    self.update_tree(places)
        finally:  # Not even Ctrl-C may leave a window shut out.
            for places, before in chosen:
                visits[places] = before + 1
        places = np.concatenate([places for places, _ in chosen])
        self.update_tree(places)
        self.drawn += 1
        return self.addresses(places)


def _require_windows(space: Space) -> None:
    if (windows := int(space.counts.sum())) < space.batch_size:
        raise TooFewError(
            f"VisitCount never repeats a window in a batch, and there are {windows:,} windows for "
            f"a batch of {space.batch_size:,}. Use a smaller batch_size, or more episodes."
        )
