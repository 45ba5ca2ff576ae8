"""Batches whose fields are all on the device, so that only their addresses have to travel."""

from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollstore.episode import Values
from rollstore.loaders.batch import Batch
from rollstore.loaders.cuda import StreamOrder
from rollstore.loaders.delivery.reader import Reader
from rollstore.loaders.delivery.stream import BatchRequest, Stream
from rollstore.loaders.gather.pending_batch import PendingBatch
from rollstore.loaders.samplers.base import Adaptive
from rollstore.loaders.samplers.window import Addresses
from rollstore.loaders.tensors import upload

_BATCHES_PER_UPLOAD = 32


class _Uploaded(NamedTuple):
    pending: PendingBatch
    tensors: dict[int, Tensor]  # What each of its arrays became, by the array's id.


class ResidentBatches:
    """Uploads the rows and masks of many batches at once. It stands in for a `Prefetcher`."""

    def __init__(self, stream: Stream, reader: Reader, device: torch.device, changes: bool) -> None:
        """If the source `changes` all the time, it reads further ahead only while it does not."""
        self._stream, self._reader, self._device = stream, reader, device
        self.depth = 0 if isinstance(stream.draws, Adaptive) else _BATCHES_PER_UPLOAD - 1
        self._at_first = self._ahead = 0 if changes else self.depth
        self._waiting: deque[_Uploaded] = deque()
        self._order = StreamOrder(device)

    def take(self) -> Batch:
        """The next batch. If that fails, the stream stays where it is."""
        self._order.before_using(t for each in self._waiting for t in each.tensors.values())
        if not self._waiting:
            self._upload()
        pending, tensors = self._waiting[0]
        batch = self._reader.unpack(pending, lambda array: tensors[id(array)], shared=True)
        self._waiting.popleft()
        self._stream.advance()
        return batch

    def drain(self) -> None:
        self._waiting.clear()
        self._ahead = self._at_first

    close = drain

    def _upload(self) -> None:
        upcoming = map(self._stream.upcoming, range(1 + min(self._ahead, self.depth)))
        requests = [request for request in upcoming if request]
        self._ahead = min(2 * self._ahead + 1, self.depth)
        alike = len({len(request.addresses.episode) for request in requests}) == 1
        if len(requests) > 1 and alike and self._reader.can_join(requests):
            parts, pendings = len(requests), [self._read(requests)]
        else:
            parts, pendings = 1, [self._read([request]) for request in requests]
        arrays: list[list[Values]] = [pending.arrays() for pending in pendings]
        tensors = iter(upload([array for each in arrays for array in each], self._device))
        for pending, own in zip(pendings, arrays, strict=True):
            split = [next(tensors).chunk(parts) if parts > 1 else [next(tensors)] for _ in own]
            for pieces in zip(*split, strict=True):
                self._waiting.append(
                    _Uploaded(pending, dict(zip(map(id, own), pieces, strict=True)))
                )

    def _read(self, requests: list[BatchRequest]) -> PendingBatch:
        """Read batches as one, which spreads the cost of each NumPy call."""
        serial = np.concatenate([request.serials() for request in requests])
        addresses = requests[0].addresses
        if len(requests) > 1:
            addresses = Addresses(*np.concatenate([each.addresses[:2] for each in requests], 1))
        return self._reader.read(addresses, serial, requests[0].has_filler)
