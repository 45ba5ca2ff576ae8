"""Which episodes a buffer holds, and in which rows of its pool.

Every change takes time in proportion to the steps that it touches, on average, however many
episodes there are. Both arrays fill up from the front, and are packed when they are full.
"""

from typing import NamedTuple

import numpy as np

from rollstore.episode import ENDINGS, Ints, ranges
from rollstore.loaders.replay.capacity import Load

OPEN = ENDINGS.index("unfinished")
_ID, _LENGTH, _ORIGIN, _FIRST, _LIMIT, _FINALS, _ENDING = range(7)
_GONE = -1


class Entry(NamedTuple):
    id: int
    length: int
    origin: int  # The steps that it has lost from its start.
    first: int  # Where its rows are listed in the index. The row of its final values follows them.
    limit: int  # Where its room in the index ends.
    finals: int  # Which fields have final values, as a number that the buffer gives. 0 is none.
    ending: int  # A position in ENDINGS.


class Entries(NamedTuple):
    """The same, as an array for each."""

    id: Ints
    length: Ints
    origin: Ints
    first: Ints
    limit: Ints
    finals: Ints
    ending: Ints


class EpisodeTable:
    def __init__(self) -> None:
        self.index: Ints = np.zeros(1024, np.int64)
        self._table: Ints = np.zeros((len(Entry._fields), 64), np.int64)
        self._head = self._tail = self._listed = 0
        self.episodes = self.steps = (
            0  # An open episode that has lost all its steps is not counted.
        )

    def entries(self) -> Entries:
        """A copy, of the episodes that have steps."""
        table = self._table[:, self._head : self._tail]
        whole = self.episodes == table.shape[1]
        return Entries(*(table.copy() if whole else table.compress(table[_LENGTH] > 0, axis=1)))

    def get(self, episode_id: int) -> Entry | None:
        place = self._place(episode_id)
        entry = Entry(*self._table[:, place].tolist()) if place < self._tail else None
        return entry if entry and entry.id == episode_id and entry.length != _GONE else None

    def __getitem__(self, episode_id: int) -> Entry:
        return Entry(*self._table[:, self._place(episode_id)].tolist())

    def load(self, ids: list[int]) -> Load:
        """What these episodes hold."""
        table = self._table[:, self._head : self._tail]
        table = table[:, table[_ID].searchsorted(ids)]
        steps = int(table[_LENGTH].sum())
        return Load(len(ids), steps, steps + int(np.count_nonzero(table[_FINALS])))

    def rows(self, entry: Entry) -> Ints:
        return self.index[entry.first : entry.first + entry.length]

    def final_row(self, entry: Entry) -> Ints:
        """One row or none."""
        return self.index[entry.first + entry.length :][: entry.finals != 0]

    def begin(self, episode_id: int, origin: int) -> None:
        """An open episode with no steps. Its id is above all the others."""
        # An old open episode can hold the head back, so gaps are packed away before they add up.
        held = self._tail - self._head
        if self._tail == self._table.shape[1] or held > 2 * self.episodes + 4096:
            table = self._table[:, self._head : self._tail]
            table = table.compress(table[_LENGTH] != _GONE, axis=1)
            self._head, self._tail = 0, table.shape[1]
            self._table = np.pad(table, ((0, 0), (0, self._tail + 64)))
        self._table[:, self._tail] = Entry(episode_id, 0, origin, 0, 0, 0, OPEN)
        self._tail += 1

    def append(self, entry: Entry, rows: Ints, finals: int, ending: int) -> None:
        """`rows` are those of the new steps, and then that of the final values if there are any."""
        added = len(rows) - (finals != 0)
        length = entry.length + added
        if entry.first + length + 1 > entry.limit:
            entry = self._move(entry, (length + 1) << (ending == OPEN))
        self.index[entry.first + length] = 0
        self.index[entry.first + entry.length :][: len(rows)] = rows
        self._put(entry, entry._replace(length=length, finals=finals, ending=ending))

    def amend(self, entry: Entry, **changes: int) -> None:
        self._put(entry, entry._replace(**changes))

    def drop_front(self, entry: Entry, count: int) -> None:
        """A closed episode goes with its last step."""
        length = entry.length - count
        if not length and entry.ending != OPEN:
            length = _GONE
        self.amend(
            entry,
            length=length,
            origin=entry.origin + count,
            first=entry.first + count,
            finals=entry.finals * (length > 0),
        )
        while self._head < self._tail and self._table[_LENGTH, self._head] == _GONE:
            self._head += 1

    def _place(self, episode_id: int) -> int:
        return self._head + int(self._table[_ID, self._head : self._tail].searchsorted(episode_id))

    def _put(self, old: Entry, new: Entry) -> None:
        self._table[:, self._place(new.id)] = new
        self.episodes += (new.length > 0) - (old.length > 0)
        self.steps += max(new.length, 0) - old.length

    def _move(self, entry: Entry, room: int) -> Entry:
        rows = self.rows(entry)
        if self._listed + room > len(self.index):
            self._pack(room)
        first, self._listed = self._listed, self._listed + room
        self.index[first : first + len(rows)] = rows
        return entry._replace(first=first, limit=first + room)

    def _pack(self, room: int) -> None:
        table = self._table[:, self._head : self._tail]
        sizes = (table[_LENGTH] + 1) * (table[_LENGTH] > 0)
        self._listed = int(sizes.sum())
        index = np.zeros(2 * (self._listed + room), np.int64)
        index[: self._listed] = self.index[ranges(table[_FIRST], sizes)]
        table[_LIMIT] = np.cumsum(sizes)
        table[_FIRST] = table[_LIMIT] - sizes
        self.index = index
