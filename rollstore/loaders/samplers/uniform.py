"""The default sampler."""

from dataclasses import dataclass

import numpy as np

from rollstore.episode import Ints
from rollstore.loaders.samplers.base import Draws, Numbered, Sampler, Space
from rollstore.loaders.samplers.window import Addresses
from rollstore.loaders.samplers.window_index import WindowIndex
from rollstore.randomness import below, bits, key_of


@dataclass(frozen=True)
class Uniform(Sampler):
    """Every allowed window is equally likely, with replacement."""

    def bind(self, space: Space) -> Draws:
        return _UniformDraws(space)


class _UniformDraws(Numbered):
    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._index = WindowIndex(space.counts)

    def pick(self, epoch: int, numbers: Ints) -> Addresses:
        random = bits(key_for(self.space.seed, epoch), numbers)
        return self._index.addresses(below(random, self._index.total), self.space.window)


def key_for(seed: int, epoch: int) -> np.uint64:
    return key_of(seed, "window", epoch)
