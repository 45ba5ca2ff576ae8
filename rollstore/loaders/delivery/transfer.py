"""Moving a pending batch's arrays to the training device."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from rollstore.episode import Values
from rollstore.loaders.cuda import CudaLink
from rollstore.loaders.gather.pending_batch import PendingBatch

# Gives the tensor that one of a pending batch's arrays became.
TensorOf = Callable[[Values], Tensor]
# To be called in the trainer's thread, when it takes the batch.
Arrival = Callable[[], TensorOf]
# Starts copying a pending batch. It may be called in another thread, one call at a time.
Send = Callable[[PendingBatch], Arrival]

# Each array starts on a cache line of the staging buffer, which also suits every dtype.
_ALIGNMENT = 64
# Beyond one for each prefetched batch, so that a sender seldom waits for a copy to end.
_SPARE_BUFFERS = 2


class Link(Protocol):
    """Asynchronous copies to a device. `CudaLink` is the real one."""

    def allocate(self, size: int) -> Tensor:
        """Allocate bytes on the host that the device can read."""

    def send(self, staged: Sequence[Tensor]) -> tuple[list[Tensor], Any]:
        """Start copies, and give their targets and an event for their end."""

    def wait(self, event: Any) -> None:
        """Block this thread until the event."""

    def receive(self, tensors: Sequence[Tensor], event: Any) -> None:
        """Make the trainer's work on the device wait for the event, without blocking the host."""


class _Slot(NamedTuple):
    buffer: Tensor
    event: Any  # The end of the last copy from the buffer, or None before the first.


class Staging:
    """Sends through a few buffers in turn. None is written while a copy still reads from it."""

    def __init__(self, link: Link, buffers: int) -> None:
        self._link = link
        self._slots = deque([_Slot(torch.empty(0), None)] * buffers)

    def __call__(self, pending: PendingBatch) -> Arrival:
        arrays = pending.arrays()
        sizes = (-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in arrays)
        *offsets, size = accumulate(sizes, initial=0)
        buffer, event = self._slots[0]
        if event is not None:
            self._link.wait(event)
        if len(buffer) < size:
            buffer = self._link.allocate(max(size, 2 * len(buffer)))
        staged, memory = [], buffer.numpy()
        for array, offset in zip(arrays, offsets, strict=True):
            np.ndarray(array.shape, array.dtype, memory, offset)[...] = array
            dtype = torch.from_numpy(array).dtype
            staged.append(buffer[offset : offset + array.nbytes].view(dtype).view(array.shape))
        tensors, event = self._link.send(staged)
        self._slots[0] = _Slot(buffer, event)
        self._slots.rotate(-1)

        def arrive() -> TensorOf:
            self._link.receive(tensors, event)
            return _tensor_lookup(arrays, tensors)

        return arrive


def sender(device: torch.device, prefetch: int) -> Send:
    """The function that sends pending batches to this device."""
    if device.type == "cpu":
        return lambda pending: _in_place
    if device.type == "cuda":
        return Staging(CudaLink(device), prefetch + _SPARE_BUFFERS)

    def send(pending: PendingBatch) -> Arrival:
        arrays = pending.arrays()
        return lambda: _tensor_lookup(
            arrays, [torch.from_numpy(array).to(device) for array in arrays]
        )

    return send


def _in_place() -> TensorOf:
    return torch.from_numpy


def _tensor_lookup(arrays: list[Values], tensors: list[Tensor]) -> TensorOf:
    found = {id(array): tensor for array, tensor in zip(arrays, tensors, strict=True)}
    return lambda array: found[id(array)]
