"""Finding the episode of a numbered window in time that does not grow with the store."""

from typing import Any

import numpy as np

from rollstore.episode import Ints
from rollstore.loaders.compiling import compiled
from rollstore.loaders.samplers.window import Addresses, Window

_BUCKETS_PER_EPISODE = 16  # So that an episode ends in only a few of the buckets.
_MOST_BUCKETS = 1 << 22  # Bounds the table at 32 MiB.
_WORTH_A_TABLE = 2048  # Fewer look-ups at once than this do not repay building the table.


class WindowIndex:
    """Numbers the windows of all episodes in a row.

    A binary search for each would cost a tenth of a batch. A table of where each small bucket of
    numbers begins answers at once, unless an episode ends in the bucket.
    """

    def __init__(self, counts: Ints) -> None:
        self._ends = np.cumsum(counts)
        self.firsts: Ints = self._ends - counts
        self.total = int(self._ends[-1])
        buckets = min(_BUCKETS_PER_EPISODE * len(counts), _MOST_BUCKETS)
        self._shift = (self.total // buckets).bit_length()
        self._table: Ints | None = None

    def episodes(self, windows: Ints) -> Ints:
        if self._table is None:
            if len(windows) < _WORTH_A_TABLE:
                return self._ends.searchsorted(windows, "right")
            begun = -(-self._ends >> self._shift)  # The buckets that begin before each end.
            self._table = np.repeat(np.arange(len(begun)), np.diff(begun, prepend=0))
        _look_up(self._table, self._shift, self._ends, windows, episodes := np.empty_like(windows))
        return episodes

    def addresses(self, windows: Ints, window: Window) -> Addresses:
        episodes = self.episodes(windows)
        return Addresses(episodes, window.starts(windows - self.firsts.take(episodes)))


@compiled
def _look_up(table: Any, shift: int, ends: Any, windows: Any, episodes: Any) -> None:
    for i, window in enumerate(windows):
        episodes[i] = table[window >> shift]
        if window >= ends[episodes[i]]:
            near = min(episodes[i] + 1, len(ends) - 1)
            episodes[i] = near if window < ends[near] else np.searchsorted(ends, window, "right")
