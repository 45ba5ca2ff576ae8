"""Which rows new steps get, and which old steps make way for them, in one compiled call.

It works on the arrays of an `EpisodeTable`, and never touches the values of a step.
"""

from enum import IntEnum
from typing import Any

import numpy as np

from rollstore.episode import ENDINGS
from rollstore.loaders.compiling import compiled, helper

OPEN = ENDINGS.index("unfinished")
NEW = -1  # In place of an id, for steps that begin an episode.
GONE = -1  # The length of an episode that was evicted, until its entry is packed away.
UNITS = ("episodes", "steps", "bytes")  # What a capacity counts. Bytes are counted in rows.
_EPISODES, _STEPS, _ROWS = range(3)
# The rows of the table, in the order of `Entry`'s fields.
ID, LENGTH, ORIGIN, FIRST, LIMIT, FINALS, ENDING = range(7)
# The rows of an array of pieces. A piece is some consecutive steps of one episode.
PIECE_ID, PIECE_STEPS, PIECE_FINALS, PIECE_ENDING = range(4)

COUNTS = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("unit", "capacity", "ring", "next_id"),
            *("head", "tail", "gaps"),  # The entries lie from head to tail, with so many gone.
            *("episodes", "steps", "finals"),  # What is held. A final value takes a row.
            "open",  # How much of the capacity the open episodes take, unless it is a ring.
            "index_used",  # How much of the index has been handed out.
            "free",  # How many rows are on the stack of free ones.
            "oldest",  # Where a ring's queue has its oldest step.
            "wanted",  # The number that goes with an `Outcome`.
        )
    ]
)


class Outcome(IntEnum):
    """What `append` did. Unless it added the steps, it changed nothing."""

    ADDED = 0
    ADDED_AND_DROPPED = 1  # Some new steps made way for later ones at once. They have row 0.
    TOO_LONG = 2  # An episode of `wanted` steps cannot fit.
    OPEN_ONES_FILL_IT = 3
    NEEDS_ROWS = 4  # The pool must have `wanted` rows in all.
    NEEDS_ENTRIES = 5
    NEEDS_INDEX = 6


@compiled
def append(
    table: Any, index: Any, free: Any, queue: Any, counts: Any, pieces: Any, whole: bool, rows: Any
) -> int:
    """Add pieces of distinct episodes in order, and give new episodes their ids in `pieces`.

    `rows` gets a row for each step, and then one for each piece's final values. With `whole`, even
    a ring must hold all of a piece.
    """
    held = counts[0]
    columns = pieces[PIECE_ID].copy()
    for i in range(len(columns)):
        if columns[i] != NEW:
            columns[i] = column_of(table, held, columns[i])
    outcome = _admit(table, len(index), len(free), held, pieces, columns, whole)
    if outcome:
        return outcome
    for i in range(len(columns)):
        if columns[i] == NEW:
            pieces[PIECE_ID, i], columns[i] = held.next_id, begin(table, held, held.next_id, 0)
        steps, finals = pieces[PIECE_STEPS, i], pieces[PIECE_FINALS, i]
        _extend(table, index, free, queue, held, columns[i], steps, finals)
        if pieces[PIECE_ENDING, i] != OPEN:
            close(table, held, columns[i], pieces[PIECE_ENDING, i])

    outcome, place = Outcome.ADDED.value, 0
    for i, column in enumerate(columns):
        steps, length = pieces[PIECE_STEPS, i], max(table[LENGTH, column], 0)
        stop = table[FIRST, column] + length
        for back in range(steps, 0, -1):
            rows[place] = index[stop - back] if back <= length else 0
            place += 1
        rows[len(rows) - len(columns) + i] = index[stop] if table[FINALS, column] else 0
        if length < steps:
            outcome = Outcome.ADDED_AND_DROPPED.value
    return outcome


@compiled
def final_rows(table: Any, index: Any, counts: Any, ids: Any, out: Any) -> None:
    """For each id, the episode's `Entry.finals` and the row of those values. NEW has none."""
    for i, episode_id in enumerate(ids):
        out[0, i] = out[1, i] = 0
        if episode_id != NEW:
            column = column_of(table, counts[0], episode_id)
            out[0, i] = table[FINALS, column]
            out[1, i] = index[table[FIRST, column] + table[LENGTH, column]]


@compiled
def end(table: Any, counts: Any, episode_id: int, ending: int) -> None:
    close(table, counts[0], column_of(table, counts[0], episode_id), ending)


@compiled
def retract(table: Any, index: Any, free: Any, counts: Any, pieces: Any, first_new: int) -> None:
    """Take back what `append` just added, and the episodes that it began. Evictions stand."""
    held = counts[0]
    for i in range(pieces.shape[1]):
        column = column_of(table, held, pieces[PIECE_ID, i])
        if table[LENGTH, column] == GONE:
            continue
        if table[ENDING, column] == OPEN:
            held.open -= _size_of(table, held, column)
        _release_final(table, index, free, held, column)
        for _ in range(min(pieces[PIECE_STEPS, i], table[LENGTH, column])):
            _release_step(table, index, free, held, column, table[LENGTH, column] - 1)
        table[ENDING, column] = OPEN
        held.open += _size_of(table, held, column)
        if pieces[PIECE_ID, i] >= first_new:
            close(table, held, column, OPEN)


@helper
def column_of(table: Any, held: Any, episode_id: int) -> int:
    """Where the table has an episode, which may have gone since the table was last packed."""
    low, high = 0, held.tail - 1
    guess = high - (table[ID, high] - episode_id)  # Right unless later entries were packed away.
    if guess >= low and table[ID, guess] == episode_id:
        return guess
    while low < high:
        middle = (low + high) // 2
        if table[ID, middle] < episode_id:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def begin(table: Any, held: Any, episode_id: int, origin: int) -> int:
    column = held.tail
    for row in range(len(table)):
        table[row, column] = 0
    table[ID, column], table[ORIGIN, column], table[ENDING, column] = episode_id, origin, OPEN
    held.tail, held.next_id = column + 1, episode_id + 1
    return column


@helper
def close(table: Any, held: Any, column: int, ending: int) -> None:
    held.open -= _size_of(table, held, column)
    table[ENDING, column] = ending
    if not table[LENGTH, column]:
        _remove(table, held, column)


@helper
def _admit(
    table: Any, index_size: int, pool_size: int, held: Any, pieces: Any, columns: Any, whole: bool
) -> int:
    """Whether the pieces fit the capacity, and then whether they fit the arrays."""
    taken, steps, finals, entries, listed = held.open, held.steps, held.finals, 0, 0
    for i, column in enumerate(columns):
        added, has_final = pieces[PIECE_STEPS, i], pieces[PIECE_FINALS, i] > 0
        length, had_final, room = 0, False, 0
        if column != NEW:
            length, had_final = table[LENGTH, column], table[FINALS, column] > 0
            room = table[LIMIT, column] - table[FIRST, column]
        # A ring overwrites the episode's own start, so only one step has to fit.
        held.wanted = 1 if held.ring and not whole else length + added
        size = _size(held, held.wanted, has_final)
        if size > held.capacity:
            return Outcome.TOO_LONG.value
        taken -= _size(held, length, had_final)
        if taken + size > held.capacity and not held.ring:
            return Outcome.OPEN_ONES_FILL_IT.value
        taken += size if pieces[PIECE_ENDING, i] == OPEN else 0
        steps, finals = steps + added, finals + (has_final and not had_final)
        entries += column == NEW
        listed += 2 * (length + added + 1) if length + added + 1 > room else 0

    held.wanted = (min(steps, held.capacity) if held.unit == _STEPS else steps) + finals
    if held.unit == _ROWS:
        held.wanted = min(held.wanted, held.capacity)
    if held.wanted > pool_size:
        return Outcome.NEEDS_ROWS.value
    # Gaps slow every search for the oldest ended episode, so they are not left to add up.
    if held.tail + entries > table.shape[1] or held.gaps > 1024 + held.episodes // 4:
        return Outcome.NEEDS_ENTRIES.value
    return Outcome.NEEDS_INDEX.value if held.index_used + listed > index_size else 0


@helper
def _extend(
    table: Any, index: Any, free: Any, queue: Any, held: Any, column: int, steps: int, finals: int
) -> None:
    held.open -= _size_of(table, held, column)
    _release_final(table, index, free, held, column)  # The steps take its place.
    first, length = table[FIRST, column], table[LENGTH, column]
    if first + length + steps + 1 > table[LIMIT, column]:
        # Its list of rows moves. One that has grown will grow again, so it gets twice the room.
        for step in range(length):
            index[held.index_used + step] = index[first + step]
        table[FIRST, column] = held.index_used
        held.index_used += (length + steps + 1) * (2 if length else 1)
        table[LIMIT, column] = held.index_used
    for _ in range(steps):
        if held.unit != _EPISODES or not table[LENGTH, column]:
            _make_room(table, index, free, queue, held)
        _take_row(table, index, free, held, column)
        if held.ring:
            queue[_wrapped(held.oldest + held.steps, len(queue))] = table[ID, column]
        held.episodes += not table[LENGTH, column]
        table[LENGTH, column] += 1
        held.steps += 1
    if finals:
        if held.unit == _ROWS:
            _make_room(table, index, free, queue, held)
        _take_row(table, index, free, held, column)
        table[FINALS, column] = finals
        held.finals += 1
    else:
        index[table[FIRST, column] + table[LENGTH, column]] = 0
    held.open += _size_of(table, held, column)


@helper
def _make_room(table: Any, index: Any, free: Any, queue: Any, held: Any) -> None:
    """If the buffer is full, drop a ring's oldest step, or else the oldest ended episode."""
    rows = held.steps + held.finals
    if (held.episodes, held.steps, rows)[held.unit] < held.capacity:
        return
    if held.ring:
        column, count = column_of(table, held, queue[held.oldest]), 1
        held.oldest = _wrapped(held.oldest + 1, len(queue))
    else:
        column = held.head
        while table[LENGTH, column] == GONE or table[ENDING, column] == OPEN:
            column += 1
        count = table[LENGTH, column]
    if count == table[LENGTH, column]:
        _release_final(table, index, free, held, column)
    for step in range(count - 1, -1, -1):  # Backwards, so that they are handed out in order.
        _release_step(table, index, free, held, column, step)
    table[FIRST, column] += count
    table[ORIGIN, column] += count
    if not table[LENGTH, column] and table[ENDING, column] != OPEN:
        _remove(table, held, column)


@helper
def _take_row(table: Any, index: Any, free: Any, held: Any, column: int) -> None:
    held.free -= 1
    index[table[FIRST, column] + table[LENGTH, column]] = free[held.free]


@helper
def _release_step(table: Any, index: Any, free: Any, held: Any, column: int, step: int) -> None:
    free[held.free] = index[table[FIRST, column] + step]
    held.free += 1
    table[LENGTH, column] -= 1
    held.steps -= 1
    held.episodes -= not table[LENGTH, column]


@helper
def _release_final(table: Any, index: Any, free: Any, held: Any, column: int) -> None:
    if table[FINALS, column]:
        free[held.free] = index[table[FIRST, column] + table[LENGTH, column]]
        held.free += 1
        table[FINALS, column] = 0
        held.finals -= 1


@helper
def _remove(table: Any, held: Any, column: int) -> None:
    table[LENGTH, column] = GONE
    held.gaps += 1
    while held.head < held.tail and table[LENGTH, held.head] == GONE:
        held.head += 1
        held.gaps -= 1


@helper
def _size(held: Any, length: int, has_final: bool) -> Any:
    """How much of the capacity an episode takes."""
    return (min(length, 1), length, length + has_final)[held.unit]


@helper
def _size_of(table: Any, held: Any, column: int) -> Any:
    return _size(held, table[LENGTH, column], table[FINALS, column] > 0)


@helper
def _wrapped(place: int, size: int) -> int:
    return place - size if place >= size else place
