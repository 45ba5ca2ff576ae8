"""Drawing by weight from millions of leaves that keep changing.

The trees are wide and shallow, so that a draw takes few calls and few misses of the cache. A node
is always worked out afresh from its children, so no rounding error builds up. The leaves are shared
with their owner, who calls `update` after writing some.
"""

from collections.abc import Iterator

import numpy as np

from rollstore.episode import Floats, Ints
from rollstore.loaders.kernels import descend, recompute_nodes
from rollstore.loaders.sources.episode_values import BLOCK
from rollstore.randomness import Bits, unit

# Nodes are updated this many at a time, which bounds the size of the temporary arrays.
_UPDATE_NODES = 1 << 16
# Stands in for the visits of a row that is all infinity, since inf - inf would be NaN.
_MOST_VISITS = 1e300


class SumTree:
    """A tree that draws each leaf in proportion to its value."""

    def __init__(self, leaves: Floats) -> None:
        self._sums, self._leasts = _levels(leaves, 0), _levels(leaves, 0)
        self.update(None)

    @property
    def least(self) -> float:
        """The least weight above 0, or infinity."""
        return float(self._leasts[-1][0, 0])

    def update(self, places: Ints | None) -> None:
        sums, leasts = self._sums, self._leasts
        for depth, nodes in _changed_rows(places, sums):
            parents = sums[depth + 1].ravel(), leasts[depth + 1].ravel()
            recompute_nodes(sums[depth], leasts[depth], nodes, *parents)

    def draw(self, random: Bits) -> Ints:
        """A leaf for each random number."""
        nodes, fractions = np.zeros(len(random), np.int64), unit(random)
        for level in reversed(self._sums[:-1]):
            descend(level, fractions, nodes)
        return nodes


class VisitTree:
    """A tree whose leaves hold visits, and are drawn by `exp(-visits / temperature)`.

    A leaf of infinity is never drawn. A node holds the visits of one leaf that would weigh as much
    as all those below it. Unlike the weights themselves, that never underflows.
    """

    def __init__(self, leaves: Floats, temperature: float) -> None:
        self._levels, self._temperature = _levels(leaves, np.inf), temperature
        self.update(None)

    def update(self, places: Ints | None) -> None:
        for depth, nodes in _changed_rows(places, self._levels):
            for some in np.array_split(nodes, range(_UPDATE_NODES, len(nodes), _UPDATE_NODES)):
                least, weights = self._relative(self._levels[depth].take(some, axis=0))
                with np.errstate(divide="ignore"):
                    visits = least - self._temperature * np.log(weights.sum(axis=1))
                self._levels[depth + 1].ravel()[some] = visits

    def draw(self, random: Bits) -> Ints:
        nodes, fractions = np.zeros(len(random), np.int64), unit(random)
        for level in reversed(self._levels[:-1]):
            chosen = np.arange(len(nodes))
            _, weights = self._relative(level.take(nodes, axis=0))
            descend(weights, fractions, chosen)
            nodes = nodes * BLOCK + chosen % BLOCK
        return nodes

    def _relative(self, rows: Floats) -> tuple[Floats, Floats]:
        """Each row's fewest visits, and its weights relative to theirs."""
        least = np.minimum(rows.min(axis=1), _MOST_VISITS)
        return least, np.exp((least[:, None] - rows) / self._temperature)


def _levels(leaves: Floats, vacant: float) -> list[Floats]:
    """A tree's levels from the leaves up, as rows of siblings. The last holds only the root."""
    levels = [leaves.reshape(-1, BLOCK)]
    while len(levels) == 1 or len(levels[-2]) > 1:
        levels.append(np.full((-(-len(levels[-1]) // BLOCK), BLOCK), vacant, np.float64))
    return levels


def _changed_rows(places: Ints | None, levels: list[Floats]) -> Iterator[tuple[int, Ints]]:
    """Yield each depth from the leaves up, with its rows to recompute. None means all leaves."""
    for depth, level in enumerate(levels[:-1]):
        if places is not None and len(places) < len(level):
            places = places // BLOCK
        else:
            places = np.arange(len(level))
        yield depth, places
