"""Drawing by weight from millions of leaves that keep changing.

The trees are wide and shallow, so that a draw takes few calls and few misses of the cache. A node
is always worked out afresh from its children, so no rounding error builds up. The leaves are shared
with their owner, who calls `update` after writing some.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rollstore.episode import Floats, Ints
from rollstore.loaders.compiling import LINE_BYTES, compiled, helper, prefetch
from rollstore.loaders.sources.episode_values import BLOCK

_BLOCK_BITS = BLOCK.bit_length() - 1
_AHEAD_ROWS = 8  # How far ahead to prefetch rows of siblings.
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
            _recompute(sums[depth], leasts[depth], nodes, sums[depth + 1], leasts[depth + 1])

    def draw(self, fractions: Floats) -> Ints:
        """A leaf for each random number from 0 up to 1. Those numbers are overwritten."""
        nodes = np.zeros(len(fractions), np.int64)
        for level in reversed(self._sums[:-1]):
            _descend(level, fractions, nodes)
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

    def draw(self, fractions: Floats) -> Ints:
        nodes = np.zeros(len(fractions), np.int64)
        for level in reversed(self._levels[:-1]):
            chosen = np.arange(len(nodes))
            _, weights = self._relative(level.take(nodes, axis=0))
            _descend(weights, fractions, chosen)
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
            places = places >> _BLOCK_BITS
        else:
            places = np.arange(len(level))
        yield depth, places


@compiled
def _descend(level: Any, fractions: Any, nodes: Any) -> None:
    """Go one level down a weight tree, from each node to the child at its fraction of the weight.

    A child of weight 0 is never chosen. The fraction becomes how far into that child's weight it
    lay, which serves the next level.
    """
    is_small = len(level) < len(nodes)  # Then each row is summed once, and not for each draw.
    edges = np.zeros((len(level) if is_small else 1, BLOCK + 1))
    for node in range(len(level) if is_small else 0):
        _accumulate(level, node, edges, node)
    for i, node in enumerate(nodes):
        row = node if is_small else 0
        if not is_small:
            _prefetch_row(level, nodes[min(i + _AHEAD_ROWS, len(nodes) - 1)])
            _accumulate(level, node, edges, row)
        total = edges[row, BLOCK]
        target, chosen = fractions[i] * total, np.uint64(0)
        limit = target if target < total else np.nextafter(total, 0)
        for bit in range(_BLOCK_BITS - 1, -1, -1):  # A binary search with no branch to guess.
            chosen += np.uint64(edges[row, chosen + np.uint64(1 << bit)] <= limit) << np.uint64(bit)
        nodes[i] = node * BLOCK + np.int64(chosen)
        fractions[i] = (target - edges[row, chosen]) / level[node, chosen]


@compiled
def _recompute(sums: Any, leasts: Any, nodes: Any, sum_of: Any, least_of: Any) -> None:
    """Recompute some nodes' sum of children, and their least child above 0 or else infinity."""
    # Weights are in the order of their bits, and taking 1 from those makes 0 the greatest.
    bits, least_bits, one = leasts.view(np.uint64), least_of.view(np.uint64), np.uint64(1)
    for i, node in enumerate(nodes):
        _prefetch_row(sums, nodes[min(i + _AHEAD_ROWS, len(nodes) - 1)])
        total, least = 0.0, np.float64(np.inf).view(np.uint64) - one
        for child in range(BLOCK):
            total += sums[node, child]
        for child in range(BLOCK):
            least = min(least, bits[node, child] - one)
        sum_of[node // BLOCK, node % BLOCK] = total
        least_bits[node // BLOCK, node % BLOCK] = least + one


@helper
def _accumulate(level: Any, node: int, edges: Any, row: int) -> None:
    total = 0.0
    for child in range(BLOCK):
        total += level[node, child]
        edges[row, child + 1] = total


@helper
def _prefetch_row(level: Any, node: int) -> None:
    size = level.strides[0]
    for line in range(0, size + LINE_BYTES - 1, LINE_BYTES):
        prefetch(np.int64(level.ctypes.data) + size * node + line)
