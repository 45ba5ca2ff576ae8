"""Moving a parcel's arrays to the training device."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from rollstore.episode import Values
from rollstore.loaders.cuda import CudaLink
from rollstore.loaders.gather.pending_batch import PendingBatch

# Gives the tensor that one of a parcel's arrays became.
TensorOf = Callable[[Values], Tensor]
# To be called in the trainer's thread, when it takes the batch.
Arrival = Callable[[], TensorOf]
# Starts a parcel on its way. It may be called in another thread, one call at a time.
Send = Callable[[PendingBatch], Arrival]

_ALIGNMENT = 64


class Link(Protocol):
    """A way to a device, on which copies finish some time after they were asked for."""

    def allocate(self, size: int) -> Tensor:
        """Bytes on the host that the device can read."""

    def send(self, staged: Sequence[Tensor]) -> tuple[list[Tensor], Any]:
        """Start copies, and give their targets and an event for their end."""

    def wait(self, event: Any) -> None:
        """Hold this thread until the event."""

    def receive(self, tensors: Sequence[Tensor], event: Any) -> None:
        """Hold the trainer's work on the device until the event, but not the trainer."""


class Staging:
    """Sends through a few buffers in turn. None is written while a copy still reads from it."""

    def __init__(self, link: Link, buffers: int) -> None:
        self._link = link
        self._slots: deque[tuple[Tensor, Any]] = deque([(torch.empty(0), None)] * buffers)

    def __call__(self, parcel: PendingBatch) -> Arrival:
        arrays = parcel.arrays()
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
        self._slots[0] = buffer, event
        self._slots.rotate(-1)

        def arrive() -> TensorOf:
            self._link.receive(tensors, event)
            return _matching(arrays, tensors)

        return arrive


def sender(device: torch.device, prefetch: int) -> Send:
    if device.type == "cpu":
        return lambda parcel: _in_place
    if device.type == "cuda":
        return Staging(CudaLink(device), prefetch + 2)

    def send(parcel: PendingBatch) -> Arrival:
        arrays = parcel.arrays()
        return lambda: _matching(arrays, [torch.from_numpy(array).to(device) for array in arrays])

    return send


def _in_place() -> TensorOf:
    return torch.from_numpy


def _matching(arrays: list[Values], tensors: list[Tensor]) -> TensorOf:
    found = {id(array): tensor for array, tensor in zip(arrays, tensors, strict=True)}
    return lambda array: found[id(array)]
