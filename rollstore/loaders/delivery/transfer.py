"""Reading a batch on the host and sending it to the training device."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rollstore.episode import Ints, Values
from rollstore.loaders.batch import Batch
from rollstore.loaders.cuda import CudaLink
from rollstore.loaders.delivery.flat_reader import FlatReader
from rollstore.loaders.delivery.reader import Reader
from rollstore.loaders.delivery.stream import BatchRequest
from rollstore.loaders.tensors import moved, staged

# Finishes a batch. It is called in the trainer's thread, when that takes the batch.
Arrival = Callable[[], Batch]


class Courier:
    """Starts batches on their way to a device, in any one thread at a time."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._on_cpu = device, device.type == "cpu"
        self._link = CudaLink(device) if device.type == "cuda" else None

    def prepare(self, reader: Reader, request: BatchRequest) -> Arrival:
        if reader.flat and not request.has_filler:
            return self.prepare_flat(reader.flat, request.serial, *request.addresses)
        pending = reader.read(request.addresses, request.serials(), request.has_filler)
        if self._on_cpu:
            return lambda: reader.unpack(pending, torch.from_numpy)
        arrays = pending.arrays()
        receive = self._send([staged(array, self._device) for array in arrays])

        def arrive() -> Batch:
            tensors = dict(zip(map(id, arrays), receive(), strict=True))
            return reader.unpack(pending, lambda array: tensors[id(array)])

        return arrive

    def prepare_flat(
        self, flat: FlatReader, serial: int, episode: Ints, start: Ints, weight: Values | None
    ) -> Arrival:
        tensors = flat.gather(episode, start, serial)
        if weight is not None:
            tensors.append(staged(weight.copy(), self._device))
        if self._on_cpu:
            return lambda: flat.batch_of(tensors)
        receive = self._send(tensors)
        return lambda: flat.batch_of(receive())

    def _send(self, tensors: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
        """Start the copies where the device allows it, and give what waits for them."""
        if self._link is not None:
            return self._link.send(tensors)
        return lambda: [moved(tensor, self._device) for tensor in tensors]
