"""Stretches: the units that an audit compares. Each is an episode, or a piece of a long one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rollstore.episode import Bools, Ints, ranges
from rollstore.storage.selection import Selection

_LONGEST = 4096  # In steps. This bounds memory, however long an episode is.


@dataclass(frozen=True)
class Stretches:
    episodes: Ints  # The position of each one's episode in the selection.
    ids: Ints  # That episode's id.
    firsts: Ints  # The step of the episode at which it starts.
    lengths: Ints

    @classmethod
    def of(cls, selection: Selection) -> Self:
        counts = -(-selection.lengths // _LONGEST)
        episodes = np.repeat(np.arange(len(counts)), counts)
        numbers, steps = ranges(np.zeros_like(counts), counts), selection.lengths[episodes]
        firsts, stops = (each * steps // counts[episodes] for each in (numbers, numbers + 1))
        return cls(episodes, selection.ids[episodes], firsts, stops - firsts)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, which: Ints | Bools | slice) -> "Stretches":
        columns = self.episodes, self.ids, self.firsts, self.lengths
        return Stretches(*(column[which] for column in columns))

    @cached_property
    def starts(self) -> Ints:
        """Where each starts when they are laid end to end."""
        return np.cumsum(self.lengths) - self.lengths

    def longest_runs(self, flags: Bools) -> Ints:
        """The most flags in a row that are set in each stretch. The last axis has the steps."""
        return np.maximum.reduceat(self._runs(flags), self.starts, axis=-1)

    def longest_spans(self, flags: Bools) -> tuple[Ints, Ints]:
        """Where in its episode each stretch's longest run of set flags starts, and its length."""
        runs = self._runs(flags)
        longest = np.maximum.reduceat(runs, self.starts)
        lasts = np.flatnonzero(runs == np.repeat(longest, self.lengths))
        stops = lasts[lasts.searchsorted(self.starts)] - self.starts + 1
        return self.firsts + stops - longest, longest

    def _runs(self, flags: Bools) -> Ints:
        """At each step, how many flags in a row have been set."""
        steps = np.arange(flags.shape[-1])
        last_unset = np.where(flags, np.repeat(self.starts - 1, self.lengths), steps)
        return np.asarray(steps - np.maximum.accumulate(last_unset, axis=-1))
