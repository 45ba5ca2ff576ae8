"""Finding the stored takes that may be versions of some new ones, without reading them all.

A large catalog file has an index beside it. No manifest lists it, because release 0.1.0 could not
read such a manifest. So it carries its own checksum, and a file that lacks one is read in full.
"""

import struct
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from rollstore.episode import Bools, Edge, Values
from rollstore.errors import DamagedStoreError
from rollstore.storage.backends.base import Backend
from rollstore.storage.manifest import CatalogFile

Keys = NDArray[np.unsignedinteger]
_HEADER = struct.Struct("<7q")  # The range of ids, and how many keys there are of each kind.
_CHECKSUM_BYTES = 16


class TakeKeys(NamedTuple):
    """The hashes by which some takes are looked up, each kind sorted."""

    hashes: Keys
    firsts: Keys
    lasts: Keys
    firsts_without_end: Keys  # Of the takes that are known to lack their end.
    lasts_without_start: Keys

    @classmethod
    def of(cls, rows: pa.Table, short: bool = False) -> Self:
        """`short` keeps the low 32 bits, which are enough to rule nearly every file out."""
        dtype = np.uint32 if short else np.uint64
        hashes, firsts, lasts = (column.astype(dtype) for column in _hashes(rows))
        no_end, no_start = _lacks(rows, Edge.LACKS_END), _lacks(rows, Edge.LACKS_START)
        kinds: list[Values] = [hashes, firsts, lasts, firsts[no_end], lasts[no_start]]
        return cls(*(np.sort(keys) for keys in kinds))

    def related(self, rows: pa.Table) -> Bools:
        """Which of these rows may have steps in common with one of our takes.

        Such a take is equal to ours, or one of the two is the beginning or the end of the other,
        or one lacks its end and the other its start.
        """
        hashes, firsts, lasts = _hashes(rows)
        no_end, no_start = _lacks(rows, Edge.LACKS_END), _lacks(rows, Edge.LACKS_START)
        related = _among(hashes, self.hashes)
        related |= _among(firsts, self.firsts_without_end) | _among(lasts, self.lasts_without_start)
        related[no_end] |= _among(firsts[no_end], self.firsts)
        related[no_start] |= _among(lasts[no_start], self.lasts)
        if len(self.lasts_without_start):
            related |= no_end
        if len(self.firsts_without_end):
            related |= no_start
        return related

    def meets(self, other: "TakeKeys") -> bool:
        """Whether `related` may find any of the other's takes."""
        for one, two in ((self, other), (other, self)):
            if len(one.firsts_without_end) and len(two.lasts_without_start):
                return True
            if _among(one.firsts_without_end, two.firsts).any():
                return True
            if _among(one.lasts_without_start, two.lasts).any():
                return True
        return bool(_among(self.hashes, other.hashes).any())


class TakeIndex(NamedTuple):
    """What a catalog file holds."""

    lowest_id: int
    highest_id: int
    keys: TakeKeys  # In their short form.


def write_take_index(backend: Backend, file: CatalogFile, rows: pa.Table) -> None:
    keys, ids = TakeKeys.of(rows, short=True), rows["id"].to_numpy()
    header = _HEADER.pack(ids.min(), ids.max(), *map(len, keys))
    body = header + np.concatenate(keys).astype("<u4").tobytes()
    backend.write(file.take_index_path, [body, xxhash.xxh3_128_digest(body)])
    backend.flush([file.take_index_path])


def read_take_index(backend: Backend, file: CatalogFile) -> TakeIndex | None:
    """A file's index, or None if it has none."""
    try:
        data = memoryview(backend.read(file.take_index_path))
    except DamagedStoreError:
        return None
    body, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    if xxhash.xxh3_128_digest(body) != checksum:
        problem = "fails its checksum. It is only an index, and can be deleted"
        raise DamagedStoreError(backend.location, file.take_index_path, problem)
    lowest, highest, *counts = _HEADER.unpack_from(body)
    keys = np.frombuffer(body, "<u4", offset=_HEADER.size)
    return TakeIndex(lowest, highest, TakeKeys(*np.split(keys, np.cumsum(counts[:-1]))))


def _hashes(rows: pa.Table) -> list[Keys]:
    return [rows[name].to_numpy() for name in ("take_hash", "take_first", "take_last")]


def _lacks(rows: pa.Table, edge: Edge) -> Bools:
    return np.asarray(rows["take_edges"].to_numpy() & edge != 0)


def _among(wanted: Keys, ordered: Keys) -> Bools:
    if not len(ordered):
        return np.zeros(len(wanted), bool)
    return np.asarray(ordered.take(ordered.searchsorted(wanted), mode="clip") == wanted)
