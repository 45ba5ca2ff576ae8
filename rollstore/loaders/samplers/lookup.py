"""Finding the episode of a numbered window in time that does not grow with the store."""

import numpy as np

from rollstore.episode import Ints

_BUCKETS_PER_EPISODE = 16
_MOST_BUCKETS = 1 << 22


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
        begun = -(-self._ends >> self._shift)  # How many buckets begin before each episode's end.
        self._table = np.repeat(np.arange(len(counts)), np.diff(begun, prepend=0))

    def episodes(self, windows: Ints) -> Ints:
        episodes: Ints = self._table[windows >> self._shift]
        beyond = np.flatnonzero(windows >= self._ends[episodes])
        episodes[beyond] = self._ends.searchsorted(windows[beyond], "right")
        return episodes
