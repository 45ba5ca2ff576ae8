"""A buffer's memory: one array for each field, in RAM or on a device."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollstore.episode import Ints, Schema, Values, step_bytes
from rollstore.errors import UsageError
from rollstore.loaders.compiling import compiled, copy_ahead, prefetch
from rollstore.loaders.cuda import StreamOrder
from rollstore.loaders.gather.device import allocate, put, select
from rollstore.loaders.gather.pending_batch import Deferred, Pending, indexable
from rollstore.loaders.tensors import moved, narrowed_array, staged, upload
from rollstore.steps import are_same

# On these devices NumPy is faster than torch, and uses no threads.
NUMPY_DEVICES = ("cpu",)
_AHEAD_ROWS = 16  # How far ahead to prefetch the rows that are about to be written.

# A field's values for some rows. They are a tensor only if they are on the pool's device already.
Rows = Values | Tensor


class Pool:
    """The arrays of a buffer's fields. Row 0 is zeros, for padding, and is never written."""

    def __init__(self, fields: Schema, device: torch.device) -> None:
        self.fields, self.device = fields, device
        self.row_bytes = step_bytes(fields)
        self.on_host = device.type in NUMPY_DEVICES
        self.size = 0  # The rows that can be written.
        self._tensors: dict[str, Tensor] = {}
        self.arrays: dict[str, Values] = {}  # The same memory, if it is on the host.
        self._bytes: dict[str, tuple[Values, int]] = {}  # And as bytes, with the size of a row.
        self._order = StreamOrder(device)
        for name, field in fields.items():
            self._set(name, allocate(1, field, device))

    def before_using(self) -> None:
        """Order what comes next after every earlier read and write, on whichever stream."""
        self._order.before_using(self._tensors.values())

    def grow(self, size: int) -> None:
        """Grow to this many rows. If memory runs out, all that was held is still there."""
        self.before_using()
        for name in self.fields:
            if len(self._tensors[name]) <= size:
                try:
                    self._refill(name, size, self._tensors[name])
                except UsageError:
                    if self.on_host:
                        raise
                else:
                    continue
                # Not in the handler, whose traceback would keep the old tensor alive.
                self._grow_by_way_of_the_host(name, size)
        self.size = size

    def release(self) -> None:
        """Free the arrays at once, since a loader may still refer to the pool without reading."""
        self._tensors.clear()
        self.arrays.clear()
        self._bytes.clear()

    def write(self, parts: list[tuple[Ints, Mapping[str, Rows]]]) -> None:
        """Write some fields at some rows, for each part. A device gets them in one upload."""
        if self.on_host:
            for rows, fields in parts:
                for name, values in fields.items():
                    _scatter(*self._bytes[name], rows, _bytes_of(values))
            return
        self.before_using()
        given = [each for rows, fields in parts for each in (rows, *fields.values())]
        sent = iter(upload([each for each in given if isinstance(each, np.ndarray)], self.device))
        for _, fields in parts:
            index = next(sent)
            for name, values in fields.items():
                put(
                    self._tensors[name], index, values if isinstance(values, Tensor) else next(sent)
                )

    def read(self, name: str, rows: Ints) -> Values:
        """Copy rows of a field to the host."""
        if self.on_host:
            return self.arrays[name].take(rows, axis=0)
        values = self._select_now(name, rows).numpy(force=True)
        return values.astype(self.fields[name].dtype, copy=False)

    def has_bytes(self, name: str, rows: Ints, values: Rows) -> bool:
        """A quick proof that rows on the host hold these values. Row 0 passes for any."""
        return self.on_host and _are_equal(*self._bytes[name], rows, _bytes_of(values))

    def holds(self, name: str, rows: Ints, values: Rows) -> bool:
        """Whether these rows of a field hold these values. From a tensor, only a bit travels."""
        if isinstance(values, Tensor):
            held, values = indexable(self._select_now(name, rows)), indexable(values)
            return bool(((held == values) | (held.isnan() & values.isnan())).all())
        if not self.on_host:
            values = narrowed_array(values, self.device)
        return are_same(self.read(name, rows), values)

    def gather(self, name: str, rows: Ints) -> Pending:
        """Copy rows of a field for a batch, on the pool's own device."""
        if self.on_host:
            return self.read(name, rows)
        return Deferred(partial(self._select, name), (rows,))

    def _select(self, name: str, index: Tensor) -> Tensor:
        return select(self._tensors[name], index)

    def _select_now(self, name: str, rows: Ints) -> Tensor:
        self.before_using()
        return self._select(name, moved(staged(rows, self.device), self.device))

    def _set(self, name: str, tensor: Tensor) -> None:
        self._tensors[name] = tensor
        if self.on_host:
            self.arrays[name] = array = tensor.numpy()
            self._bytes[name] = _bytes_of(array), array[0].nbytes

    def _refill(self, name: str, size: int, old: Tensor) -> None:
        new = allocate(size + 1, self.fields[name], self.device)
        new[: self.size + 1] = old[: self.size + 1]
        self._set(name, new)

    def _grow_by_way_of_the_host(self, name: str, size: int) -> None:
        """For a device that has room for a field's new tensor, but not beside its old one."""
        parked = self._tensors[name].to("cpu", copy=True)
        del self._tensors[name]
        try:
            self._refill(name, size, parked)
        except BaseException:
            self._refill(name, self.size, parked)
            raise


def rows_at(values: Rows, positions: Ints) -> Rows:
    if isinstance(values, Tensor):
        return select(values, moved(staged(positions, values.device), values.device))
    return values.take(positions, axis=0)


def _bytes_of(values: Rows) -> Values:
    return np.asarray(values).ravel().view(np.uint8)


@compiled
def _scatter(array: Any, size: int, rows: Any, values: Any) -> None:
    """`array[rows] = values` for rows of `size` bytes. NumPy would wait for each row in turn."""
    target, source = np.int64(array.ctypes.data), np.int64(values.ctypes.data)
    if len(values) != len(rows) * size:
        raise ValueError("The values do not fit these rows.")
    for i, row in enumerate(rows):
        if row <= 0 or (row + 1) * size > len(array):
            raise IndexError("A row lies outside its array.")
        later = target + rows[min(i + _AHEAD_ROWS, len(rows) - 1)] * size
        copy_ahead(target + row * size, source + i * size, size, later)


@compiled
def _are_equal(array: Any, size: int, rows: Any, values: Any) -> bool:
    differences = np.uint8(0)
    for i, row in enumerate(rows):
        prefetch(np.int64(array.ctypes.data) + rows[min(i + _AHEAD_ROWS, len(rows) - 1)] * size)
        held, given = np.uint64(row * size), np.uint64(i * size)
        for byte in range(np.uint64(size if row else 0)):
            differences |= array[held + byte] ^ values[given + byte]
    return not differences
