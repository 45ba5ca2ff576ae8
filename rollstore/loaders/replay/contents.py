"""A buffer's steps, and their eviction when it is full. The caller holds the lock."""

import heapq
from typing import NamedTuple

import numpy as np
import torch

from rollstore.episode import ENDINGS, Ints, Schema
from rollstore.loaders.replay.capacity import Capacity, Usage
from rollstore.loaders.replay.episode_table import Entry, EpisodeTable
from rollstore.loaders.replay.pool import Pool
from rollstore.steps import Steps


def rows_for(length: int, steps: Steps) -> int:
    """The rows taken by `length` steps that end with `steps`: one more if those have finals."""
    return length + 1 if steps.final else length


class _Front(NamedTuple):
    """When the oldest step that an episode still has arrived."""

    arrival: int
    episode_id: int


class BufferContents:
    def __init__(self, fields: Schema, capacity: Capacity, ring: bool, device: torch.device):
        self.pool, self.episode_table = Pool(fields, device), EpisodeTable()
        self.finals: list[frozenset[str]] = [frozenset()]  # What `Entry.finals` numbers.
        self._capacity, self._ring = capacity, ring
        self._closed: list[int] = []  # A heap of the ids that can be evicted, unless it is a ring.
        # Only for a ring: each row's time of arrival, and a heap of the episodes by their oldest.
        self.arrivals: Ints = np.arange(0)
        self._fronts: list[_Front] = []
        self.clock = 0  # The next step's time of arrival.

    def fits(self, usage: Usage) -> bool:
        return self._capacity.excess(usage, self.pool.row_bytes) <= 0

    def append(
        self, episode_id: int, steps: Steps, ending: str, arrivals: Ints | None = None
    ) -> None:
        """Add steps to an open episode. What the open episodes then hold must fit by itself."""
        self._reserve(steps)
        entry = self.episode_table[episode_id]
        if entry.finals:  # The steps take the place of what was expected to follow.
            self.pool.give_back(self.episode_table.final_row(entry))
            self.episode_table.amend(entry, finals=0)
        while (excess := self._excess(episode_id, steps)) > 0:
            if self._ring:
                self._overwrite(excess)
            else:
                self._evict()

        rows = self.pool.take(rows_for(steps.length, steps))
        for name, values in steps.data.items():
            self.pool.write(name, rows[: steps.length], values)
        for name, values in steps.final.items():
            self.pool.write(name, rows[-1:], values)
        if (finals := frozenset(steps.final)) not in self.finals:
            self.finals.append(finals)
        entry = self.episode_table[episode_id]
        self.episode_table.append(entry, rows, self.finals.index(finals), ENDINGS.index(ending))
        if self._ring:
            if arrivals is None:
                arrivals = self.clock + np.arange(steps.length)
            self.arrivals[rows[: steps.length]] = arrivals
            self.clock = max(self.clock, int(arrivals[-1]) + 1)
            if not entry.length:
                heapq.heappush(self._fronts, _Front(int(arrivals[0]), episode_id))
        elif ending != "unfinished":
            heapq.heappush(self._closed, episode_id)

    def close(self, episode_id: int) -> None:
        self.episode_table.amend(self.episode_table[episode_id], ending=ENDINGS.index("unknown"))
        if not (entry := self.episode_table[episode_id]).length:
            self.episode_table.drop_front(entry, 0)
        elif not self._ring:
            heapq.heappush(self._closed, episode_id)

    def _excess(self, episode_id: int, steps: Steps) -> int:
        episodes = self.episode_table.episodes
        if not self.episode_table[episode_id].length:  # It is counted from its first step.
            episodes += 1
        rows = self.pool.used + rows_for(steps.length, steps)
        usage = Usage(episodes, self.episode_table.steps + steps.length, rows)
        return self._capacity.excess(usage, self.pool.row_bytes)

    def _reserve(self, steps: Steps) -> None:
        """Grow the pool before anything is evicted, so that running out of memory loses nothing."""
        pool, capacity = self.pool, self._capacity
        rows = pool.used + rows_for(steps.length, steps)
        if rows <= pool.size:
            return
        goal = capacity.most_rows(pool.row_bytes)
        if goal is not None:
            rows = min(rows, goal)
        elif capacity.unit == "steps" and capacity.amount is not None:
            # Final values take rows beyond the capacity. Growing a full buffer means copying it
            # whole, so there is room for twice as many as there seem likely to be.
            count = self.episode_table.steps + steps.length
            finals = rows - count
            rows = min(count, capacity.amount) + finals
            goal = capacity.amount + 2 * finals * max(capacity.amount // count, 1)
        pool.reserve(rows, goal)
        if self._ring and len(self.arrivals) <= pool.size:
            self.arrivals = np.pad(self.arrivals, (0, pool.size + 1 - len(self.arrivals)))

    def _evict(self) -> None:
        oldest = self.episode_table[heapq.heappop(self._closed)]
        self._drop(oldest, oldest.length)

    def _overwrite(self, most: int) -> None:
        """Drop up to `most` of the oldest steps, stopping where another episode's are older."""
        entry = self.episode_table[heapq.heappop(self._fronts).episode_id]
        arrivals = self.arrivals[self.episode_table.rows(entry)[: most + 1]]
        count = (
            int(arrivals.searchsorted(self._fronts[0].arrival)) if self._fronts else len(arrivals)
        )
        count = min(count, most)
        self._drop(entry, count)
        if count < entry.length:
            heapq.heappush(self._fronts, _Front(int(arrivals[count]), entry.id))

    def _drop(self, entry: Entry, count: int) -> None:
        if count == entry.length:
            self.pool.give_back(self.episode_table.final_row(entry))
        self.pool.give_back(self.episode_table.rows(entry)[:count])
        self.episode_table.drop_front(entry, count)
