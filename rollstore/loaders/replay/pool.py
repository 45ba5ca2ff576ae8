"""A buffer's memory: one array for each field, whose rows are handed out singly."""

import numpy as np
import torch

from rollstore.episode import Ints, Schema, Values, step_bytes
from rollstore.loaders.gather.device import allocate, look_up, put, select
from rollstore.loaders.gather.pending_batch import Pending

# On these devices NumPy is faster than torch, and uses no threads.
NUMPY_DEVICES = ("cpu",)


class Pool:
    """The arrays of a buffer's fields, and the list of their free rows.

    Rows never move, and any freed row serves any episode, so none of the capacity is wasted. Row 0
    is zeros, for padding, and is never handed out.
    """

    def __init__(self, fields: Schema, device: torch.device) -> None:
        self.fields, self.device = fields, device
        self.row_bytes = step_bytes(fields)
        self.on_host = device.type in NUMPY_DEVICES
        self._tensors = {name: allocate(1, field, device) for name, field in fields.items()}
        self.size = 0  # The rows that can be handed out.
        self._free: Ints = np.arange(0)  # A stack, whose first `_free_count` entries are free rows.
        self._free_count = 0

    @property
    def used(self) -> int:
        return self.size - self._free_count

    def reserve(self, rows: int, goal: int | None) -> None:
        """Grow to at least this many rows in all. `goal` is how many there will be in the end."""
        if rows <= self.size:
            return
        size = max(2 * self.size, rows)
        if goal is not None:
            # Halving down from the goal means that no more than half of it is ever copied.
            size = max(goal, rows)
            while size // 2 >= rows:
                size //= 2
        for name, old in self._tensors.items():
            if len(old) <= size:
                new = allocate(size + 1, self.fields[name], self.device)
                new[: self.size + 1] = old[: self.size + 1]
                self._tensors[name] = new
        free = np.empty(size, np.int64)
        added = size - self.size
        free[:added] = np.arange(size, self.size, -1)
        free[added : added + self._free_count] = self._free[: self._free_count]
        self._free, self._free_count, self.size = free, self._free_count + added, size

    def release(self) -> None:
        """Free the arrays at once, since a loader may still refer to the pool without reading."""
        self._tensors.clear()

    def take(self, count: int) -> Ints:
        self._free_count -= count
        return self._free[self._free_count : self._free_count + count][::-1].copy()

    def give_back(self, rows: Ints) -> None:
        self._free[self._free_count : self._free_count + len(rows)] = rows[::-1]
        self._free_count += len(rows)

    def write(self, name: str, rows: Ints, values: Values) -> None:
        if self.on_host:
            self._tensors[name].numpy()[rows] = values
        else:
            put(self._tensors[name], rows, torch.from_numpy(values.copy()))

    def read(self, name: str, rows: Ints) -> Values:
        """Copy rows of a field to the host."""
        tensor = self._tensors[name]
        if self.on_host:
            return tensor.numpy().take(rows, axis=0)
        return select(tensor, torch.from_numpy(rows).to(self.device)).numpy(force=True)

    def gather(self, name: str, rows: Ints) -> Pending:
        """Copy rows of a field for a batch, on the pool's own device."""
        return self.read(name, rows) if self.on_host else look_up(self._tensors[name], rows)
