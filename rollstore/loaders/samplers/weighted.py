"""Drawing an episode by its weight and then a window in it, as three of the samplers do."""

import numpy as np
from numpy.typing import ArrayLike

from rollstore.episode import Floats, Ints
from rollstore.errors import UsageError
from rollstore.loaders.samplers.base import Numbered, Space
from rollstore.loaders.samplers.window import Addresses
from rollstore.loaders.samplers.window_index import WindowIndex
from rollstore.randomness import Bits, below, bits, key_of

# Weights become whole shares of this many tickets, which float64 still counts exactly.
_TICKETS = 2.0**52


def checked_weights(owner: str, given: ArrayLike) -> Floats:
    try:
        weights = np.array(given, np.float64)
        if (
            weights.ndim == 1
            and np.isfinite(weights).all()
            and weights.min() >= 0
            and weights.any()
        ):
            return weights
    except (TypeError, ValueError):
        pass
    raise UsageError(
        f"The weights of {owner} must be a list of finite numbers, none negative and not all "
        f"zero. They are {given!r:.80}."
    )


class WeightedDraws(Numbered):
    """Draws an episode by its weight, and then a window in it. See `ByEpisode.around_step`."""

    def __init__(self, space: Space, weights: Floats, around_step: bool = False) -> None:
        super().__init__(space)
        weights = weights * (space.counts > 0)  # An episode with no window is never drawn.
        if not weights.any():
            raise UsageError(
                "Every episode that is long enough has weight 0. Change the weights, use a "
                "smaller length, or allow more padding."
            )
        weights = weights / weights.max()
        self._tickets = WindowIndex(np.ceil(weights * (_TICKETS / weights.sum())).astype(np.int64))
        self._around_step = around_step

    def pick(self, epoch: int, numbers: Ints) -> Addresses:
        def random(purpose: str) -> Bits:
            return bits(key_of(self.space.seed, purpose, epoch), numbers)

        window = self.space.window
        episodes = self._tickets.episodes(below(random("episode"), self._tickets.total))
        counts = self.space.counts[episodes]
        if not self._around_step or window.length is None:
            return Addresses(episodes, window.starts(below(random("window"), counts)))
        steps = below(random("step"), self.space.population.lengths[episodes])
        starts = steps - below(random("place"), window.length)
        return Addresses(episodes, starts.clip(-window.before, window.starts(counts - 1)))
