"""Reading a part: an immutable Zarr group of whole episodes that share a signature."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollstore.episode import Episodes, Field, Ints, Signature, Values
from rollstore.errors import DamagedStoreError
from rollstore.storage.backends.base import Backend
from rollstore.storage.backends.checksums import Seal, check_size, read_sealed
from rollstore.storage.parts.zarr_array import ChecksumError, ZarrArray, checked

EPISODE_ENDS = "meta/episode_ends"


def part_key(name: str) -> str:
    return f"parts/{name}.zarr"


@dataclass(frozen=True)
class PartInfo:
    """A part, as the catalog lists it."""

    name: str
    signature: Signature
    episodes: int
    rows: int
    stored_bytes: int
    inventory: Seal


class Place(NamedTuple):
    """Where an episode lies: it is number `position` in its part, and starts at row `offset`."""

    part: str
    position: int
    offset: int
    length: int


class Part:
    """Arrays are named `data/<field>`, `final/<field>` and `meta/episode_ends`."""

    def __init__(self, backend: Backend, info: PartInfo) -> None:
        self.info = info
        self._backend = backend
        self._root = part_key(info.name)
        self._indexes: dict[str, NDArray[np.uint64]] = {}

    @cached_property
    def _inventory(self) -> dict[str, Any]:
        group = read_sealed(self._backend, f"{self._root}/zarr.json", self.info.inventory)
        return dict(json.loads(group)["attributes"]["rollstore"])

    @cached_property
    def objects(self) -> dict[str, Seal]:
        """Every object that the inventory lists, by its key in the store."""
        listed = self._inventory["objects"]
        return {f"{self._root}/{key}": Seal(**seal) for key, seal in listed.items()}

    @cached_property
    def arrays(self) -> dict[str, ZarrArray]:
        return {
            name: ZarrArray(
                path=f"{self._root}/{entry['path']}",
                field=Field(entry["dtype"], tuple(entry["shape"][1:])),
                rows=entry["shape"][0],
                chunk_rows=entry["chunk_rows"],
                shard_chunks=entry["shard_chunks"],
            )
            for name, entry in self._inventory["arrays"].items()
        }

    def read(self, name: str, start: int, stop: int) -> Values:
        """Some rows of an array. Only the chunks that hold them are fetched and checked."""
        array = self.arrays[name]
        out = np.empty((stop - start, *array.field.shape), array.field.numpy_dtype)
        chunks = range(start // array.chunk_rows, -(-stop // array.chunk_rows))
        for chunk, frame in zip(chunks, self.frames(name, chunks), strict=True):
            rows, first = array.decode_chunk(frame, chunk), chunk * array.chunk_rows
            low, high = max(start, first), min(stop, first + len(rows))
            out[low - start : high - start] = rows[low - first : high - first]
        return out

    def frames(self, name: str, chunks: range) -> Iterator[bytes]:
        """Consecutive chunks, checked but still compressed. It takes one read for each shard."""
        array = self.arrays[name]
        while chunks:
            shard, slot = divmod(chunks[0], array.shard_chunks)
            key = array.shard_key(shard)
            try:
                spans = self._index(array, key)[slot : slot + len(chunks)].tolist()
                start = spans[0][0]
                data = self._backend.read(key, start, sum(spans[-1]))
                for offset, size in spans:
                    yield checked(data, offset - start, size)
            except ChecksumError:
                raise self._damaged(key) from None
            chunks = chunks[len(spans) :]

    def scan(self, name: str) -> Iterator[Values]:
        """A whole array, one chunk at a time."""
        array = self.arrays[name]
        for shard in range(array.shards):
            key = array.shard_key(shard)
            data = read_sealed(self._backend, key, self.objects[key])
            chunks = range(shard * array.shard_chunks, array.chunks)
            try:
                index = array.decode_index(data[-array.index_bytes :]).tolist()
                for chunk, (offset, size) in zip(chunks, index, strict=False):
                    yield array.decode_chunk(checked(data, offset, size), chunk)
            except ChecksumError:
                raise self._damaged(key) from None

    def episodes(self, position: int, offset: int, lengths: Ints) -> Episodes:
        """Consecutive episodes, with all their fields."""
        signature, stop = self.info.signature, offset + int(lengths.sum())
        return Episodes(
            lengths,
            {name: self.read(f"data/{name}", offset, stop) for name in signature.fields},
            {
                name: self.read(f"final/{name}", position, position + len(lengths))
                for name in signature.finals
            },
        )

    def _index(self, array: ZarrArray, key: str) -> NDArray[np.uint64]:
        if key not in self._indexes:
            seal = self.objects[key]
            check_size(self._backend, key, self._backend.size(key), seal)
            tail = self._backend.read(key, seal.size - array.index_bytes, seal.size)
            self._indexes[key] = array.decode_index(tail)
        return self._indexes[key]

    def _damaged(self, key: str) -> DamagedStoreError:
        return DamagedStoreError(self._backend.location, key, "fails its checksum")
