"""Drawing by weight from millions of leaves that keep changing.

The trees are wide and shallow, so that a draw takes few calls and few misses of the cache. A node
is always worked out afresh from its children, so no rounding error builds up. The leaves are shared
with their owner, who calls `update` after writing some.
"""

from collections.abc import Iterator

import numpy as np

from rollstore.episode import Floats, Ints
from rollstore.loaders.kernels import descend, tally
from rollstore.loaders.sources.episode_values import BLOCK
from rollstore.randomness import Bits, unit


class SumTree:
    """A leaf is a weight."""

    def __init__(self, leaves: Floats) -> None:
        self._sums, self._leasts = _levels(leaves, 0), _levels(leaves, 0)
        self.update(None)

    @property
    def least(self) -> float:
        """The least weight above 0, or infinity."""
        return float(self._leasts[-1][0, 0])

    def update(self, places: Ints | None) -> None:
        sums, leasts = self._sums, self._leasts
        for depth, nodes in _above(places, sums):
            parents = sums[depth + 1].ravel(), leasts[depth + 1].ravel()
            tally(sums[depth], leasts[depth], nodes, *parents)

    def draw(self, random: Bits) -> Ints:
        """A leaf for each random number."""
        nodes, fractions = np.zeros(len(random), np.int64), unit(random)
        for level in reversed(self._sums[:-1]):
            descend(level, fractions, nodes)
        return nodes


class VisitTree:
    """A leaf holds visits, and weighs `exp(-visits / temperature)`. Infinity is never drawn.

    A node holds the visits of one leaf that would weigh as much as all those below it. Unlike the
    weights themselves, that never underflows.
    """

    def __init__(self, leaves: Floats, temperature: float) -> None:
        self._levels, self._temperature = _levels(leaves, np.inf), temperature
        self.update(None)

    def update(self, places: Ints | None) -> None:
        for depth, nodes in _above(places, self._levels):
            for some in np.array_split(nodes, range(1 << 16, len(nodes), 1 << 16)):
                least, weights = self._relative(self._levels[depth].take(some, axis=0))
                with np.errstate(divide="ignore"):
                    visits = least - self._temperature * np.log(weights.sum(axis=1))
                self._levels[depth + 1].ravel()[some] = visits

    def draw(self, random: Bits) -> Ints:
        nodes, fractions = np.zeros(len(random), np.int64), unit(random)
        for level in reversed(self._levels[:-1]):
            chosen = np.arange(len(nodes))
            descend(self._relative(level.take(nodes, axis=0))[1], fractions, chosen)
            nodes = nodes * BLOCK + chosen % BLOCK
        return nodes

    def _relative(self, rows: Floats) -> tuple[Floats, Floats]:
        """Each row's fewest visits, and its weights relative to theirs."""
        least = np.minimum(rows.min(axis=1), 1e300)
        return least, np.exp((least[:, None] - rows) / self._temperature)


def _levels(leaves: Floats, vacant: float) -> list[Floats]:
    """Each as rows of siblings. The last holds only the root."""
    levels = [leaves.reshape(-1, BLOCK)]
    while len(levels) == 1 or len(levels[-2]) > 1:
        levels.append(np.full((-(-len(levels[-1]) // BLOCK), BLOCK), vacant, np.float64))
    return levels


def _above(places: Ints | None, levels: list[Floats]) -> Iterator[tuple[int, Ints]]:
    """From the leaves upwards, each level with its rows that have changed. None is all of them."""
    for depth, level in enumerate(levels[:-1]):
        few = places is not None and len(places) < len(level)
        places = places // BLOCK if places is not None and few else np.arange(len(level))
        yield depth, places
