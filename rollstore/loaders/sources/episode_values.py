"""A value for each step or window, kept as episodes are added, grow and are evicted."""

from typing import Any, NamedTuple

import numpy as np

from rollstore.episode import Ints, Values, ranges
from rollstore.loaders.kernels import find, last_up_to

# The size is a multiple of this, so that a tree can take the values as its leaves.
BLOCK = 32
# These attributes are also keys of saved loader states, so they cannot be renamed.
_ARRAYS = ("values", "keys", "low", "high", "base", "limit")


class ValueChanges(NamedTuple):
    """What a call of `EpisodeValues.follow` changed."""

    episodes: Ints  # Those that are new, or have gained or lost numbers.
    places: Ints | None  # Those that were written. None means that `values` is a new array.


class EpisodeValues:
    """One array of values, in which each episode has a stretch for its steps or windows.

    An episode's entries are numbered from `low` up to `high`, with room up to `limit`, and number n
    is at `values[base + n]`. Both bounds only ever rise. Places that no episode has hold `vacant`.
    An episode that outgrows its room moves to twice as much, so the work follows what changed, and
    not what is held.
    """

    def __init__(self, vacant: Values) -> None:
        self._vacant = vacant
        self.values: Values = np.empty((0, *vacant.shape), vacant.dtype)
        self.keys = self.low = self.high = self.base = self.limit = np.arange(0)
        self._used = 0
        self._sorted: tuple[Ints, Ints] | None = None

    def follow(self, keys: Ints, low: Ints, high: Ints, fresh: float) -> ValueChanges:
        """Switch to these episodes and bounds. Numbers that are new get the value `fresh`."""
        self._sorted = None
        old, known = find(self.keys, keys)
        if not known.any():
            self._begin(keys, low, high, fresh)
            return ValueChanges(np.arange(len(keys)), None)
        was_low, was_high, base, limit = (
            np.where(known, column[old], low)
            for column in (self.low, self.high, self.base, self.limit)
        )
        kept = np.maximum(was_high, low)  # Numbers from `low` up to here keep their values.
        changed = np.flatnonzero(~known | (low != was_low) | (high != was_high))
        gone = np.ones(len(self.keys), bool)
        gone[old[known]] = False
        lost = np.minimum(low, was_high)[changed] - was_low[changed]
        cleared = [
            ranges(self.base[gone] + self.low[gone], self.high[gone] - self.low[gone]),
            ranges(base[changed] + was_low[changed], lost),
        ]

        growing = known & (high != was_high)
        room = high - low
        room[growing] *= 2
        moved, values = np.flatnonzero(high > limit), self.values
        if self._used + room[moved].sum() > len(values):
            # The array is full, so every episode moves to a new one.
            moved, cleared, self._used = np.arange(len(keys)), [], 0
            self.values = self._empty(2 * int(room.sum()))
        sizes = kept[moved] - low[moved]
        sources = ranges(base[moved] + low[moved], sizes)
        base[moved] = self._used + np.cumsum(room[moved]) - room[moved] - low[moved]
        limit[moved] = low[moved] + room[moved]
        self._used += int(room[moved].sum())
        targets = ranges(base[moved] + low[moved], sizes)
        added = ranges(base[changed] + kept[changed], high[changed] - kept[changed])
        self.values[targets] = values[sources]
        self.values[added] = fresh
        self.keys, self.low, self.high, self.base, self.limit = keys, low, high, base, limit
        if self.values is not values:
            return ValueChanges(changed, None)
        vacated = np.concatenate([*cleared, sources])
        self.values[vacated] = self._vacant
        return ValueChanges(changed, np.concatenate([vacated, targets, added]))

    def owners(self, places: Ints) -> tuple[Ints, Ints]:
        """The episode of each place, and how far into that episode's numbers it is."""
        if self._sorted is None:
            occupied = np.flatnonzero(self.high > self.low)
            begins = (self.base + self.low)[occupied]
            order = np.argsort(begins, kind="stable")
            self._sorted = begins[order], occupied[order]
        begins, episodes = self._sorted
        nearest = last_up_to(begins, places)
        return episodes[nearest], places - begins[nearest]

    def state(self) -> dict[str, Any]:
        """The values and also their layout, which decides what a random number draws."""
        return {"used": self._used, **{name: getattr(self, name) for name in _ARRAYS}}

    def load(self, state: dict[str, Any]) -> None:
        self._used, self._sorted = state["used"], None
        for name in _ARRAYS:
            setattr(self, name, state[name])

    def _begin(self, keys: Ints, low: Ints, high: Ints, fresh: float) -> None:
        self._used = int((high - low).sum())
        self.values = self._empty(self._used)
        self.values[: self._used] = fresh
        self.keys, self.low, self.high, self.limit = keys, low, high, high
        self.base = np.cumsum(high - low) - high

    def _empty(self, size: int) -> Values:
        blocks = max(-(-size // BLOCK), 1)
        return np.full((blocks * BLOCK, *self._vacant.shape), self._vacant)
