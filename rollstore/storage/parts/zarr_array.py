"""The encoding of one sharded Zarr v3 array: its metadata, its chunks and its shard indexes.

These few bytes are produced here rather than by zarr-python, which takes a missing chunk for
zeros and costs far more per call than the codecs do. The tests read them back with zarr-python.
"""

import struct
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from rollstore.episode import Field, Values
from rollstore.storage.parts.codecs import LITTLE_ENDIAN, codec_of

CHUNK_BYTES = 128 << 10  # Before compression. Reading one row costs decoding its whole chunk.
SHARD_BYTES = 32 << 20  # Before compression. A shard is one object in the store.
# Large rows are images. A chunk takes many, so that zstd sees how little changes between frames.
IMAGE_CHUNK_ROWS = 32
IMAGE_CHUNK_BYTES = 8 << 20

_ABSENT = 2**64 - 1  # A shard's index has this for a chunk that was not written.
_INDEX_ENTRY_BYTES = 16  # A chunk's offset and size.
_CRC_BYTES = 4
_CRC32C = {"name": "crc32c"}
_FILL_VALUES = {"b": False, "c": [0, 0]}  # How Zarr spells a zero of these kinds of dtype.


class ChecksumError(ValueError):
    """A chunk or a shard's index is not what was written."""


def chunking(field: Field) -> tuple[int, int]:
    """Rows per chunk and chunks per shard, for an array long enough to fill a shard."""
    size = field.row_bytes
    rows = max(CHUNK_BYTES // size, min(IMAGE_CHUNK_ROWS, IMAGE_CHUNK_BYTES // size), 1)
    return rows, max(SHARD_BYTES // (rows * size), 1)


@dataclass(frozen=True)
class ZarrArray:
    """The layout of a stored array, which is chunked along its first axis only."""

    path: str
    field: Field
    rows: int
    chunk_rows: int
    shard_chunks: int

    @property
    def chunks(self) -> int:
        return -(-self.rows // self.chunk_rows)

    @property
    def shards(self) -> int:
        return -(-self.chunks // self.shard_chunks)

    @property
    def index_bytes(self) -> int:
        return _INDEX_ENTRY_BYTES * self.shard_chunks + _CRC_BYTES

    def shard_key(self, shard: int) -> str:
        return f"{self.path}/c.{shard}" + ".0" * len(self.field.shape)

    def metadata(self) -> dict[str, Any]:
        shape, codec = self.field.shape, codec_of(self.field)
        fill = _FILL_VALUES.get(self.field.numpy_dtype.kind, codec.blank)
        sharding = {
            "chunk_shape": [self.chunk_rows, *shape],
            "codecs": [*codec.zarr_codecs, _CRC32C],
            "index_codecs": [LITTLE_ENDIAN, _CRC32C],
            "index_location": "end",
        }
        shard_shape = [self.chunk_rows * self.shard_chunks, *shape]
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [self.rows, *shape],
            "data_type": self.field.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shard_shape}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": fill,
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "attributes": {},
        }

    def encode_chunk(self, rows: Values) -> bytes:
        codec = codec_of(self.field)
        if len(rows) < self.chunk_rows:  # Zarr's last chunk is as large as the others.
            whole = np.full((self.chunk_rows, *self.field.shape), codec.blank, rows.dtype)
            whole[: len(rows)] = rows
            rows = whole
        return _with_crc(codec.encode(rows))

    def decode_chunk(self, frame: bytes, chunk: int) -> Values:
        rows = np.empty((self.chunk_rows, *self.field.shape), self.field.numpy_dtype)
        codec_of(self.field).decode(frame, rows)
        return rows[: self.rows - chunk * self.chunk_rows]

    def encode_index(self, sizes: list[int]) -> bytes:
        index = np.full((self.shard_chunks, 2), _ABSENT, "<u8")
        index[: len(sizes), 0] = np.cumsum(sizes) - sizes
        index[: len(sizes), 1] = sizes
        return _with_crc(index.tobytes())

    def decode_index(self, data: bytes) -> NDArray[np.uint64]:
        """The offset and the size of each chunk in a shard."""
        return np.frombuffer(checked(data, 0, len(data)), "<u8").reshape(self.shard_chunks, 2)


def checked(data: bytes, offset: int, size: int) -> bytes:
    """Check the CRC that ends this span of the data, and give the bytes before it."""
    end = offset + size
    body = data[offset : end - _CRC_BYTES]
    if not body or struct.pack("<I", google_crc32c.value(body)) != data[end - _CRC_BYTES : end]:
        raise ChecksumError
    return body


def _with_crc(data: bytes) -> bytes:
    return data + struct.pack("<I", google_crc32c.value(data))
