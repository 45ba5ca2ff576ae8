"""A buffer's steps: the table that says where each is, and the pool that holds their values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from rollstore.episode import NEXT, Ints, Schema
from rollstore.errors import EpisodeError
from rollstore.loaders.replay.bookkeeping import PIECE_STEPS, Outcome
from rollstore.loaders.replay.capacity import Capacity
from rollstore.loaders.replay.episode_table import EpisodeTable
from rollstore.loaders.replay.pool import Pool, Rows, rows_at

_NO_ROW = -1
_ADDED = (Outcome.ADDED.value, Outcome.ADDED_AND_DROPPED.value)


class BufferContents:
    """The caller holds the buffer's lock."""

    def __init__(
        self, fields: Schema, capacity: Capacity, ring: bool, device: torch.device, next_id: int
    ) -> None:
        self.pool, self._capacity = Pool(fields, device), capacity
        amount = capacity.most_rows(self.pool.row_bytes) if fields else None
        amount = amount if capacity.unit == "bytes" else capacity.amount
        self.episode_table = EpisodeTable(capacity.unit, amount, ring, next_id)
        self.finals: list[frozenset[str]] = [frozenset()]  # What `Entry.finals` numbers.
        self.generation = 0  # It rises before any array is replaced, or `finals` grows.

    def number_of(self, finals: frozenset[str]) -> int:
        """The `Entry.finals` of an episode that has these fields' final values."""
        if finals not in self.finals:
            self.generation += 1
            self.finals.append(finals)
        return self.finals.index(finals)

    def append(
        self, pieces: Ints, data: Mapping[str, Rows], final: Mapping[str, Rows], whole: bool
    ) -> None:
        """Add pieces of episodes, or raise and add none. `final` has a row for each piece."""
        steps, first_new = int(pieces[PIECE_STEPS].sum()), self.next_id
        rows = np.empty(steps + pieces.shape[1], np.int64)
        rows[0] = _NO_ROW
        try:
            outcome = self._take_rows(pieces, whole, rows)
            parts = [(rows[:steps], data), (rows[steps:], final)][: 1 + bool(final)]
            if outcome == Outcome.ADDED_AND_DROPPED:
                parts = [
                    (
                        at[at > 0],
                        {name: rows_at(each, np.flatnonzero(at)) for name, each in fields.items()},
                    )
                    for at, fields in parts
                ]
            self.pool.write(parts)
        except BaseException:
            self._retract(pieces, rows, first_new)
            raise

    def append_one(
        self, piece: Ints, rows: Ints, step: Mapping[str, Any], finals: frozenset[str]
    ) -> None:
        """The same for one step on the host, whose values have the fields' own types."""
        first_new, rows[0] = self.next_id, _NO_ROW
        try:
            self._take_rows(piece, False, rows)
            (row, final_row), arrays = rows.tolist(), self.pool.arrays
            for name, array in arrays.items():
                array[row] = step.get(name, False)  # Only a flag can be left out.
            for name in finals:
                arrays[name][final_row] = step[NEXT + name]
        except BaseException:
            self._retract(piece, rows, first_new)
            raise

    def _retract(self, pieces: Ints, rows: Ints, first_new: int) -> None:
        """Leave no row that was handed out and not written, even after Ctrl-C."""
        if rows[0] != _NO_ROW:
            self.episode_table.retract(pieces, first_new)

    def _take_rows(self, pieces: Ints, whole: bool, rows: Ints) -> int:
        """Do the bookkeeping for new steps. Arrays grow before anything is evicted."""
        table = self.episode_table
        while (outcome := table.append(pieces, whole, rows)) not in _ADDED:
            wanted = int(table.held["wanted"])
            if outcome == Outcome.TOO_LONG:
                raise self.too_long(wanted)
            if outcome == Outcome.OPEN_ONES_FILL_IT:
                raise EpisodeError(
                    f"The open episodes fill the buffer's capacity of {self._capacity}, and only "
                    "ended ones are evicted. Raise the capacity, or use ring=True."
                )
            self.generation += 1
            if outcome == Outcome.NEEDS_ROWS:
                self.pool.grow(self._pool_size(wanted, int(pieces[PIECE_STEPS].sum())))
                table.add_rows(self.pool.size)
            elif outcome == Outcome.NEEDS_ENTRIES:
                table.pack_table(pieces.shape[1])
            else:
                table.pack_index(len(rows))
        return outcome

    @property
    def next_id(self) -> int:
        return int(self.episode_table.held["next_id"])

    def too_long(self, steps: int) -> EpisodeError:
        return EpisodeError(
            f"An episode of {steps:,} steps is larger than the buffer's capacity of "
            f"{self._capacity}. Raise the capacity, or use ring=True and add it with `extend`."
        )

    def _pool_size(self, rows: int, added: int) -> int:
        """The size to grow to, when so many rows are needed for `added` more steps."""
        pool, capacity = self.pool, self._capacity
        goal = capacity.most_rows(pool.row_bytes)
        if goal is not None and not pool.on_host:
            return goal  # Later, the trainer's own tensors might have taken the room.
        if capacity.unit == "steps" and capacity.amount is not None:
            # Final values take rows beyond the capacity. Growing a full buffer means copying it
            # whole, so there is room for twice as many as there seem likely to be.
            steps = min(self.episode_table.steps + added, capacity.amount)
            goal = capacity.amount + 2 * (rows - steps) * (capacity.amount // steps)
        if goal is None:
            return max(2 * pool.size, rows)
        # Halving down from the goal means that no more than half of it is ever copied.
        size = max(goal, rows)
        while size // 2 >= rows:
            size //= 2
        return size
