"""A buffer's memory: one array for each field, whose rows are handed out singly."""

import numpy as np
import torch

from rollstore.episode import Ints, Schema, Values, step_bytes
from rollstore.loaders.gather.device import allocate, look_up, put, select
from rollstore.loaders.gather.pending_batch import Pending

# There NumPy is faster than torch, and uses no threads.
NUMPY_DEVICES = ("cpu",)


class Pool:
    """Rows never move, and any freed row serves any episode, so none of the capacity is wasted.

    Row 0 is zeros, for padding, and is never handed out.
    """

    def __init__(self, fields: Schema, device: torch.device) -> None:
        self.fields, self.device = fields, device
        self.row_bytes = step_bytes(fields)
        self.on_host = device.type in NUMPY_DEVICES
        self._tensors = {name: allocate(1, field, device) for name, field in fields.items()}
        self.size = 0  # The rows that can be handed out.
        self._free: Ints = np.arange(0)  # A stack.
        self._spare = 0

    @property
    def used(self) -> int:
        return self.size - self._spare

    def reserve(self, rows: int, goal: int | None) -> None:
        """Have at least this many rows in all. `goal` is how many there will be in the end."""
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
        free[added : added + self._spare] = self._free[: self._spare]
        self._free, self._spare, self.size = free, self._spare + added, size

    def release(self) -> None:
        """A loader may still refer to the pool, though it will not read from it again."""
        self._tensors.clear()

    def take(self, count: int) -> Ints:
        self._spare -= count
        return self._free[self._spare : self._spare + count][::-1].copy()

    def give_back(self, rows: Ints) -> None:
        self._free[self._spare : self._spare + len(rows)] = rows[::-1]
        self._spare += len(rows)

    def write(self, name: str, rows: Ints, values: Values) -> None:
        if self.on_host:
            self._tensors[name].numpy()[rows] = values
        else:
            put(self._tensors[name], rows, torch.from_numpy(values.copy()))

    def read(self, name: str, rows: Ints) -> Values:
        """A copy on the host."""
        tensor = self._tensors[name]
        if self.on_host:
            return tensor.numpy().take(rows, axis=0)
        return select(tensor, torch.from_numpy(rows).to(self.device)).numpy(force=True)

    def gather(self, name: str, rows: Ints) -> Pending:
        """A copy where the rows are."""
        return self.read(name, rows) if self.on_host else look_up(self._tensors[name], rows)
