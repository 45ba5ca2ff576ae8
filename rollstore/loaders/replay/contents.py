"""What a buffer holds, and what gives way when it is full. The caller holds the lock."""

import heapq

import numpy as np
import torch

from rollstore.episode import ENDINGS, Ints, Schema
from rollstore.loaders.replay.capacity import Capacity, Load
from rollstore.loaders.replay.episode_table import Entry, EpisodeTable
from rollstore.loaders.replay.pool import Pool
from rollstore.steps import Steps


class BufferContents:
    def __init__(self, fields: Schema, capacity: Capacity, ring: bool, device: torch.device):
        self.pool, self.roll = Pool(fields, device), EpisodeTable()
        self.finals: list[frozenset[str]] = [frozenset()]  # What `Entry.finals` numbers.
        self._capacity, self._ring = capacity, ring
        self._closed: list[int] = []  # A heap of the ids that can be evicted, unless it is a ring.
        # Only for a ring: when each row came, and a heap of when each episode's first step did.
        self.arrivals: Ints = np.arange(0)
        self._fronts: list[tuple[int, int]] = []
        self.clock = 0

    def fits(self, load: Load) -> bool:
        return self._capacity.excess(load, self.pool.row_bytes) <= 0

    def append(self, episode_id: int, steps: Steps, ending: str, came: Ints | None = None) -> None:
        """Add steps to an open episode. What the open episodes then hold must fit by itself."""
        self._reserve(steps)
        entry = self.roll[episode_id]
        if entry.finals:  # The steps take the place of what was expected to follow.
            self.pool.give_back(self.roll.final_row(entry))
            self.roll.amend(entry, finals=0)
        while (excess := self._excess(episode_id, steps)) > 0:
            self._overwrite(excess) if self._ring else self._evict()

        rows = self.pool.take(steps.length + bool(steps.final))
        for name, values in steps.data.items():
            self.pool.write(name, rows[: steps.length], values)
        for name, values in steps.final.items():
            self.pool.write(name, rows[-1:], values)
        if (finals := frozenset(steps.final)) not in self.finals:
            self.finals.append(finals)
        entry = self.roll[episode_id]
        self.roll.append(entry, rows, self.finals.index(finals), ENDINGS.index(ending))
        if self._ring:
            came = self.clock + np.arange(steps.length) if came is None else came
            self.arrivals[rows[: steps.length]] = came
            self.clock = max(self.clock, int(came[-1]) + 1)
            if not entry.length:
                heapq.heappush(self._fronts, (int(came[0]), episode_id))
        elif ending != "unfinished":
            heapq.heappush(self._closed, episode_id)

    def close(self, episode_id: int) -> None:
        self.roll.amend(self.roll[episode_id], ending=ENDINGS.index("unknown"))
        if not (entry := self.roll[episode_id]).length:
            self.roll.drop_front(entry, 0)
        elif not self._ring:
            heapq.heappush(self._closed, episode_id)

    def _excess(self, episode_id: int, steps: Steps) -> int:
        episodes = self.roll.episodes + (not self.roll[episode_id].length)
        rows = self.pool.used + steps.length + bool(steps.final)
        load = Load(episodes, self.roll.steps + steps.length, rows)
        return self._capacity.excess(load, self.pool.row_bytes)

    def _reserve(self, steps: Steps) -> None:
        """Before anything is evicted, so that running out of memory loses nothing."""
        pool, capacity = self.pool, self._capacity
        rows = pool.used + steps.length + bool(steps.final)
        if rows <= pool.size:
            return
        goal = capacity.most_rows(pool.row_bytes)
        if goal is not None:
            rows = min(rows, goal)
        elif capacity.unit == "steps" and capacity.amount is not None:
            # Final values take rows beyond the capacity. Growing a full buffer means copying it
            # whole, so there is room for twice as many as there seem likely to be.
            count = self.roll.steps + steps.length
            finals = rows - count
            rows = min(count, capacity.amount) + finals
            goal = capacity.amount + 2 * finals * max(capacity.amount // count, 1)
        pool.reserve(rows, goal)
        if self._ring and len(self.arrivals) <= pool.size:
            self.arrivals = np.pad(self.arrivals, (0, pool.size + 1 - len(self.arrivals)))

    def _evict(self) -> None:
        oldest = self.roll[heapq.heappop(self._closed)]
        self._drop(oldest, oldest.length)

    def _overwrite(self, most: int) -> None:
        """Drop up to this many of the steps that came first, if they are of one episode."""
        entry = self.roll[heapq.heappop(self._fronts)[1]]
        came = self.arrivals[self.roll.rows(entry)[: most + 1]]
        count = int(came.searchsorted(self._fronts[0][0])) if self._fronts else len(came)
        self._drop(entry, count := min(count, most))
        if count < entry.length:
            heapq.heappush(self._fronts, (int(came[count]), entry.id))

    def _drop(self, entry: Entry, count: int) -> None:
        if count == entry.length:
            self.pool.give_back(self.roll.final_row(entry))
        self.pool.give_back(self.roll.rows(entry)[:count])
        self.roll.drop_front(entry, count)
