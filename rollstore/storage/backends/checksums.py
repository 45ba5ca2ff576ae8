"""Objects that are written once, and checked against their size and checksum when read."""

from collections.abc import Sequence
from typing import NamedTuple

import xxhash

from rollstore.errors import DamagedStoreError
from rollstore.storage.backends.base import Backend


class Seal(NamedTuple):
    """The size and checksum of an object, recorded when it is written."""

    size: int
    checksum: str


def write_sealed(backend: Backend, key: str, pieces: Sequence[bytes]) -> Seal:
    backend.write(key, pieces)
    checksum = xxhash.xxh3_128()
    for piece in pieces:
        checksum.update(piece)
    return Seal(sum(map(len, pieces)), checksum.hexdigest())


def read_sealed(backend: Backend, key: str, seal: Seal) -> bytes:
    data = backend.read(key)
    check_size(backend, key, len(data), seal)
    if xxhash.xxh3_128_hexdigest(data) != seal.checksum:
        raise DamagedStoreError(backend.location, key, "fails its checksum")
    return data


def check_size(backend: Backend, key: str, size: int, seal: Seal) -> None:
    if size != seal.size:
        raise DamagedStoreError(backend.location, key, f"has {size} bytes, not {seal.size}")
