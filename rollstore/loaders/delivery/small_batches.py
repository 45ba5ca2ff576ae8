"""Small batches on the CPU, whose cost is mostly that of calls, so several are read in one."""

from functools import partial

from rollstore.loaders.batch import Batch
from rollstore.loaders.delivery.prefetch import Prefetcher
from rollstore.loaders.delivery.reader import Reader
from rollstore.loaders.delivery.stream import Stream
from rollstore.loaders.delivery.transfer import Courier

# Larger blocks are no faster, and a tensor that is kept holds on to its field of the block.
_BLOCK_BYTES = 1536 << 10
_BLOCK_BATCHES = 128  # So that no call has to make thousands of tiny batches.


class SmallBatches(Prefetcher):
    """Reads a block of batches where the stream allows it, and else one at a time."""

    def __init__(self, stream: Stream, reader: Reader, courier: Courier) -> None:
        super().__init__(stream, partial(courier.prepare, reader), depth=0)
        self._reader, self._epoch = reader, 0
        self._waiting: dict[int, Batch] = {}  # By their number in that epoch.

    def take(self) -> Batch:
        stream, flat = self._stream, self._reader.flat
        if flat is None:
            return super().take()
        if stream.epoch != self._epoch or stream.batch not in self._waiting:
            size = stream.space.batch_size
            request = stream.block(min(_BLOCK_BYTES // (size * flat.segment_bytes), _BLOCK_BATCHES))
            if request is None:
                return super().take()
            episode, start, _ = request.addresses
            block = flat.read_block(episode, start, request.serial, size)
            self._epoch, self._waiting = stream.epoch, dict(enumerate(block, stream.batch))
        batch = self._waiting.pop(stream.batch)
        stream.advance()
        return batch

    def drain(self) -> None:
        self._waiting.clear()
