"""Which episodes a buffer holds, and in which rows of its pool.

Every change takes time in proportion to the steps that it touches, on average, however many
episodes there are. Both arrays fill up from the front, and are packed when they are full.
"""

from typing import NamedTuple

import numpy as np

from rollstore.episode import ENDINGS, Ints, ranges
from rollstore.loaders.replay.capacity import Usage

OPEN = ENDINGS.index("unfinished")
# The rows of the table, in the order of `Entry`'s fields.
_ID, _LENGTH, _ORIGIN, _FIRST, _LIMIT, _FINALS, _ENDING = range(7)
_GONE = -1  # The length of an episode that was evicted, until its entry is packed away.
# The first sizes of the two arrays, so that a small buffer is seldom packed.
_FIRST_INDEX_SIZE = 1024
_SPARE_ENTRIES = 64
# Entries of evicted episodes are not worth packing away until there are about this many.
_MOST_GAPS = 4096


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

    def __init__(self) -> None:
        self.index: Ints = np.zeros(_FIRST_INDEX_SIZE, np.int64)
        self._table: Ints = np.zeros((len(Entry._fields), _SPARE_ENTRIES), np.int64)
        self._head = self._tail = 0  # The entries lie between these columns of the table.
        self._index_used = 0  # How much of the index has been handed out.
        self.episodes = 0  # An open episode that has lost all its steps is not counted.
        self.steps = 0

    def entries(self) -> Entries:
        """A copy of the entries of the episodes that have steps."""
        table = self._table[:, self._head : self._tail]
        whole = self.episodes == table.shape[1]
        return Entries(*(table.copy() if whole else table.compress(table[_LENGTH] > 0, axis=1)))

    def get(self, episode_id: int) -> Entry | None:
        column = self._column_of(episode_id)
        entry = Entry(*self._table[:, column].tolist()) if column < self._tail else None
        return entry if entry and entry.id == episode_id and entry.length != _GONE else None

    def __getitem__(self, episode_id: int) -> Entry:
        return Entry(*self._table[:, self._column_of(episode_id)].tolist())

    def usage(self, ids: list[int]) -> Usage:
        """What these episodes hold."""
        table = self._table[:, self._head : self._tail]
        table = table[:, table[_ID].searchsorted(ids)]
        steps = int(table[_LENGTH].sum())
        return Usage(len(ids), steps, steps + int(np.count_nonzero(table[_FINALS])))

    def rows(self, entry: Entry) -> Ints:
        return self.index[entry.first : entry.first + entry.length]

    def final_row(self, entry: Entry) -> Ints:
        """The row of an episode's final values, as an array that is empty if it has none."""
        end = entry.first + entry.length
        return self.index[end : end + 1] if entry.finals else self.index[:0]

    def begin(self, episode_id: int, origin: int) -> None:
        """Add an open episode with no steps. Its id must be above all the others."""
        # An old open episode can hold the head back, so gaps are packed away before they add up.
        held = self._tail - self._head
        if self._tail == self._table.shape[1] or held > 2 * self.episodes + _MOST_GAPS:
            table = self._table[:, self._head : self._tail]
            table = table.compress(table[_LENGTH] != _GONE, axis=1)
            self._head, self._tail = 0, table.shape[1]
            self._table = np.pad(table, ((0, 0), (0, self._tail + _SPARE_ENTRIES)))
        self._table[:, self._tail] = Entry(
            id=episode_id, length=0, origin=origin, first=0, limit=0, finals=0, ending=OPEN
        )
        self._tail += 1

    def append(self, entry: Entry, rows: Ints, finals: int, ending: int) -> None:
        """Add steps to an episode. `rows` ends with the row of the final values, if any."""
        added = len(rows) - 1 if finals else len(rows)
        length = entry.length + added
        if entry.first + length + 1 > entry.limit:
            room = length + 1
            if ending == OPEN:  # It will grow, and doubling keeps the moves few.
                room *= 2
            entry = self._move(entry, room)
        self.index[entry.first + length] = 0
        self.index[entry.first + entry.length :][: len(rows)] = rows
        self._put(entry, entry._replace(length=length, finals=finals, ending=ending))

    def amend(self, entry: Entry, **changes: int) -> None:
        self._put(entry, entry._replace(**changes))

    def drop_front(self, entry: Entry, count: int) -> None:
        """Drop an episode's first `count` steps. A closed episode is removed with its last."""
        length = entry.length - count
        if not length and entry.ending != OPEN:
            length = _GONE
        self.amend(
            entry,
            length=length,
            origin=entry.origin + count,
            first=entry.first + count,
            finals=entry.finals if length > 0 else 0,
        )
        while self._head < self._tail and self._table[_LENGTH, self._head] == _GONE:
            self._head += 1

    def _column_of(self, episode_id: int) -> int:
        return self._head + int(self._table[_ID, self._head : self._tail].searchsorted(episode_id))

    def _put(self, old: Entry, new: Entry) -> None:
        self._table[:, self._column_of(new.id)] = new
        if old.length <= 0 < new.length:
            self.episodes += 1
        elif new.length <= 0 < old.length:
            self.episodes -= 1
        self.steps += max(new.length, 0) - old.length

    def _move(self, entry: Entry, room: int) -> Entry:
        """Move an episode's list of rows to a new stretch of the index, of size `room`."""
        rows = self.rows(entry)
        if self._index_used + room > len(self.index):
            self._pack(room)
        first, self._index_used = self._index_used, self._index_used + room
        self.index[first : first + len(rows)] = rows
        return entry._replace(first=first, limit=first + room)

    def _pack(self, room: int) -> None:
        """Rebuild the index without gaps, and with at least `room` to spare."""
        table = self._table[:, self._head : self._tail]
        sizes = np.where(table[_LENGTH] > 0, table[_LENGTH] + 1, 0)
        self._index_used = int(sizes.sum())
        index = np.zeros(2 * (self._index_used + room), np.int64)
        index[: self._index_used] = self.index[ranges(table[_FIRST], sizes)]
        table[_LIMIT] = np.cumsum(sizes)
        table[_FIRST] = table[_LIMIT] - sizes
        self.index = index
