"""Drawing by weight from millions of leaves that keep changing.

The tree is wide and shallow, because in NumPy the cost is in the number of levels. A node is always
worked out afresh from its children, so no rounding error builds up.
"""

from collections.abc import Callable

import numpy as np

from rollstore.episode import Floats, Ints
from rollstore.loaders.arena import BLOCK
from rollstore.randomness import Bits, bits, unit

# Takes nodes as rows of (n, BLOCK).
OfChildren = Callable[[Floats], Floats]


class Tree:
    def __init__(self, leaves: Floats, combine: OfChildren, vacant: float) -> None:
        """`leaves` is shared, and not copied. `combine` gives the parent of each row."""
        self._combine = combine
        self._levels = [leaves.reshape(-1, BLOCK)]
        while len(self._levels[-1]) > 1:
            parents = combine(self._levels[-1])
            level = np.full((-(-len(parents) // BLOCK), BLOCK), vacant, np.float64)
            level.ravel()[: len(parents)] = parents
            self._levels.append(level)

    @property
    def root(self) -> float:
        return float(self._combine(self._levels[-1])[0])

    def update(self, places: Ints) -> None:
        """To be called after these leaves were written."""
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            places = places // BLOCK
            if len(places) >= len(children):
                places = np.arange(len(children))
            parents.ravel()[places] = self._combine(children.take(places, axis=0))

    def draw(self, random: Bits, weigh: OfChildren | None = None) -> Ints:
        """A leaf for each random number. `weigh` turns rows of nodes into weights."""
        fractions = unit(bits(random, np.arange(len(self._levels))[:, None]))
        nodes = np.zeros(len(random), np.int64)
        for level, fraction in zip(reversed(self._levels), fractions, strict=True):
            rows = level if len(level) == 1 else level.take(nodes, axis=0)
            totals = (rows if weigh is None else weigh(rows)).cumsum(axis=1)
            nodes = nodes * BLOCK + (totals > (fraction * totals[:, -1])[:, None]).argmax(axis=1)
        return nodes
