"""The default sampler."""

from dataclasses import dataclass

import numpy as np

from rollstore.episode import Ints
from rollstore.loaders.samplers.base import Draw, Sampler
from rollstore.loaders.samplers.lookup import WindowIndex
from rollstore.loaders.window import Addresses, Window

# Addresses are drawn about this many at a time, which spreads the cost of each NumPy call.
_AHEAD = 8192


@dataclass(frozen=True)
class Uniform(Sampler):
    """Every allowed window is equally likely, with replacement. It never runs out."""

    def bind(self, lengths: Ints, window: Window, batch_size: int, seed: int) -> Draw:
        return _UniformDraw(window.counts(lengths), -window.before, batch_size, seed)


class _UniformDraw:
    """Draw number n of the run is output n of the generator, so any step can be reached at once."""

    def __init__(self, counts: Ints, lowest: int, batch_size: int, seed: int) -> None:
        self._index = WindowIndex(counts)
        self._origins = self._index.firsts - lowest  # The number that start 0 has or would have.
        self._seed, self._batch_size = seed, batch_size
        self._steps = max(_AHEAD // batch_size, 1)
        self._block, self._drawn = 0, self._draw(0)

    def __call__(self, step: int) -> Addresses:
        block, row = divmod(step, self._steps)
        if block != self._block:
            self._block, self._drawn = block, self._draw(block)
        return Addresses(self._drawn.episode[row], self._drawn.start[row])

    def _draw(self, block: int) -> Addresses:
        # NumPy promises that raw bits stay the same in later releases, and `Generator` does not.
        # The remainder favours some windows by at most their count over 2**64.
        size = self._steps * self._batch_size
        bits = np.random.PCG64(self._seed).advance(block * size).random_raw(size)
        windows = (bits % np.uint64(self._index.total)).view(np.int64)
        episodes = self._index.episodes(windows)
        starts = windows - self._origins[episodes]
        return Addresses(episodes.reshape(self._steps, -1), starts.reshape(self._steps, -1))
