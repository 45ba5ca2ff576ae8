"""Which episodes a buffer holds, and in which rows of its pool.

Rows never move, and any freed row serves any episode, so none of the capacity is wasted. The table
and the index fill up from the front, and are packed when they are full.
"""

from typing import NamedTuple

import numpy as np

from rollstore.episode import ENDINGS, Ints, ranges
from rollstore.loaders.replay import bookkeeping
from rollstore.loaders.replay.bookkeeping import (
    COUNTS,
    ENDING,
    FIRST,
    GONE,
    ID,
    LENGTH,
    LIMIT,
    OPEN,
    UNITS,
)

_SPARE = 1024  # Room beyond what is needed, so that a small buffer is seldom packed.
_UNBOUNDED = 1 << 62


class Entry(NamedTuple):
    """What the table records of one episode."""

    id: int
    length: int
    origin: int  # The steps that it has lost from its start.
    first: int  # Where its rows are listed in the index. The row of its final values follows them.
    limit: int  # Where its room in the index ends.
    finals: int  # Which fields have final values, as a number that the buffer gives. 0 is none.
    ending: int  # A position in ENDINGS.


class Entries(NamedTuple):
    """Many entries, as one array for each field of `Entry`."""

    id: Ints
    length: Ints
    origin: Ints
    first: Ints
    limit: Ints
    finals: Ints
    ending: Ints


class EpisodeTable:
    """An entry for each episode in order of id, and an `index` that lists their rows."""

    def __init__(self, unit: str, capacity: int | None, ring: bool, next_id: int) -> None:
        self.index: Ints = np.zeros(_SPARE, np.int64)
        self._table: Ints = np.zeros((len(Entry._fields), 0), np.int64)
        self._free: Ints = np.arange(0)  # A stack, with room for every row of the pool.
        # Only for a ring: the episode of each step in order of arrival, which wraps around.
        self._queue: Ints = np.arange(0)
        self.counts = np.zeros(1, COUNTS)
        self.held = held = self.counts[0]  # The same memory, which Python reads faster.
        held["unit"], held["ring"], held["next_id"] = UNITS.index(unit), ring, next_id
        held["capacity"] = _UNBOUNDED if capacity is None else capacity

    @property
    def episodes(self) -> int:
        """An open episode that has lost all its steps is not counted."""
        return int(self.held["episodes"])

    @property
    def steps(self) -> int:
        return int(self.held["steps"])

    @property
    def rows_used(self) -> int:
        return self.steps + int(self.held["finals"])

    def columns(self) -> Entries:
        """The table itself, gaps and all. It follows every change until it is next packed."""
        return Entries(*self._table)

    def entries(self) -> Entries:
        """A copy of the entries of the episodes that have steps."""
        table = self._used()
        whole = self.episodes == table.shape[1]
        return Entries(*(table.copy() if whole else table.compress(table[LENGTH] > 0, axis=1)))

    def get(self, episode_id: int) -> Entry | None:
        table = self._used()
        column = table[ID].searchsorted(episode_id)
        entry = Entry(*table[:, column].tolist()) if column < table.shape[1] else None
        return entry if entry and entry.id == episode_id and entry.length != GONE else None

    def rows(self, entry: Entry) -> Ints:
        return self.index[entry.first : entry.first + entry.length]

    def final_row(self, entry: Entry) -> Ints:
        """The row of an episode's final values, as an array that is empty if it has none."""
        end = entry.first + entry.length
        return self.index[end : end + 1] if entry.finals else self.index[:0]

    def final_rows(self, ids: Ints) -> Ints:
        """For these episodes, `Entry.finals` and the row of those values, as two rows."""
        out = np.empty((2, len(ids)), np.int64)
        bookkeeping.final_rows(self._table, self.index, self.counts, ids, out)
        return out

    def append(self, pieces: Ints, whole: bool, rows: Ints) -> int:
        arrays = self._table, self.index, self._free, self._queue, self.counts
        outcome: int = bookkeeping.append(*arrays, pieces, whole, rows)
        return outcome

    def retract(self, pieces: Ints, first_new: int) -> None:
        bookkeeping.retract(self._table, self.index, self._free, self.counts, pieces, first_new)

    def begin(self, episode_id: int, origin: int) -> None:
        """Add an open episode with no steps. Its id must be above all the others."""
        if self.held["tail"] == self._table.shape[1]:
            self.pack_table(1)
        self._table[:, self.held["tail"]] = Entry(episode_id, 0, origin, 0, 0, 0, OPEN)
        self.held["tail"] += 1
        self.held["next_id"] = episode_id + 1

    def end(self, episode_id: int) -> None:
        bookkeeping.end(self._table, self.counts, episode_id, ENDINGS.index("unknown"))

    def arrivals(self) -> Ints:
        """For each of a ring's steps, by episode, its place in the order in which they came."""
        return np.argsort(self._in_order(), kind="stable")

    def set_arrivals(self, arrivals: Ints) -> None:
        entries = self.entries()
        self._queue[: self.steps] = np.repeat(entries.id, entries.length)[np.argsort(arrivals)]
        self.held["oldest"] = 0

    def add_rows(self, size: int) -> None:
        """Take note that the pool has grown to this many rows, which are numbered from 1."""
        old, free = len(self._free), self._free[: self.held["free"]]
        stack = np.concatenate(
            [np.arange(size, old, -1), free, np.empty(old - len(free), np.int64)]
        )
        if self.held["ring"]:
            self._queue, self.held["oldest"] = np.pad(self._in_order(), (0, size - self.steps)), 0
        self._free, self.held["free"] = stack, len(free) + size - old

    def pack_table(self, room: int) -> None:
        """Rebuild the table without gaps, and with room for at least so many more entries."""
        table = self._used()
        table = table.compress(table[LENGTH] != GONE, axis=1)
        self._table = np.pad(table, ((0, 0), (0, table.shape[1] + room + _SPARE)))
        self.held["head"], self.held["tail"], self.held["gaps"] = 0, table.shape[1], 0

    def pack_index(self, added: int) -> None:
        """Rebuild the index without gaps, with room for every open list to move and to grow."""
        table = self._used()
        sizes = np.where(table[LENGTH] > 0, table[LENGTH] + 1, 0)
        used, growing = int(sizes.sum()), int(sizes[table[ENDING] == OPEN].sum())
        index = np.zeros(2 * (used + growing + added) + _SPARE, np.int64)
        index[:used] = self.index[ranges(table[FIRST], sizes)]
        table[LIMIT] = np.cumsum(sizes)
        table[FIRST] = table[LIMIT] - sizes
        self.index, self.held["index_used"] = index, used

    def _used(self) -> Ints:
        return self._table[:, self.held["head"] : self.held["tail"]]

    def _in_order(self) -> Ints:
        return np.roll(self._queue, -self.held["oldest"])[: self.steps]
