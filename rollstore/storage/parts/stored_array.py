"""Reading one array of a part, and checking all that is read against its checksums."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from rollstore.episode import Values
from rollstore.errors import DamagedStoreError
from rollstore.storage.backends.base import Backend
from rollstore.storage.backends.checksums import Seal, check_size, read_sealed
from rollstore.storage.parts.zarr_array import ChecksumError, ZarrArray, checked


class StoredArray:
    """The steps or the final values of one field, in the part called `part`."""

    def __init__(
        self, backend: Backend, part: str, layout: ZarrArray, seals: Mapping[str, Seal]
    ) -> None:
        self.part, self.layout, self.field = part, layout, layout.field
        self._backend, self._seals = backend, seals
        self._indexes: dict[str, NDArray[np.uint64]] = {}

    def read(self, start: int, stop: int) -> Values:
        """Rows `start` up to `stop`. Only the chunks that hold them are fetched."""
        layout = self.layout
        out = np.empty((stop - start, *layout.field.shape), layout.field.numpy_dtype)
        chunks = range(start // layout.chunk_rows, -(-stop // layout.chunk_rows))
        for chunk, frame in zip(chunks, self.frames(chunks), strict=True):
            rows, first = layout.decode_chunk(frame, chunk), chunk * layout.chunk_rows
            low, high = max(start, first), min(stop, first + len(rows))
            out[low - start : high - start] = rows[low - first : high - first]
        return out

    def frames(self, chunks: range) -> Iterator[bytes]:
        """Consecutive chunks, checked but still compressed. It takes one read for each shard."""
        while chunks:
            shard, slot = divmod(chunks[0], self.layout.shard_chunks)
            key = self.layout.shard_key(shard)
            try:
                spans = self._index(key)[slot : slot + len(chunks)].tolist()
                (start, _), (last_offset, last_size) = spans[0], spans[-1]
                data = self._backend.read(key, start, last_offset + last_size)
                for offset, size in spans:
                    yield checked(data, offset - start, size)
            except ChecksumError:
                raise self._damaged(key) from None
            chunks = chunks[len(spans) :]

    def scan(self) -> Iterator[Values]:
        """The whole array, one chunk at a time."""
        layout = self.layout
        for shard in range(layout.shards):
            key = layout.shard_key(shard)
            data = read_sealed(self._backend, key, self._seals[key])
            chunks = range(shard * layout.shard_chunks, layout.chunks)
            try:
                index = layout.decode_index(data[-layout.index_bytes :]).tolist()
                for chunk, (offset, size) in zip(chunks, index, strict=False):
                    yield layout.decode_chunk(checked(data, offset, size), chunk)
            except ChecksumError:
                raise self._damaged(key) from None

    def _index(self, key: str) -> NDArray[np.uint64]:
        """The offset and size of each chunk in a shard, fetched once."""
        if key not in self._indexes:
            seal = self._seals[key]
            check_size(self._backend, key, self._backend.size(key), seal)
            tail = self._backend.read(key, seal.size - self.layout.index_bytes, seal.size)
            self._indexes[key] = self.layout.decode_index(tail)
        return self._indexes[key]

    def _damaged(self, key: str) -> DamagedStoreError:
        return DamagedStoreError(self._backend.location, key, "fails its checksum")
