"""Finding episodes by digest, without a Python object for each, and without reading them all."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rollstore.episode import Ints, ranges
from rollstore.storage.catalog.digests import DIGEST_BYTES


def digest_bytes(column: pa.Array | pa.ChunkedArray) -> bytes:
    flat = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    start, size = flat.offset * DIGEST_BYTES, len(flat) * DIGEST_BYTES
    return bytes(flat.buffers()[1].slice(start, size)) if size else b""


def sorted_prefixes(digests: bytes) -> NDArray[np.uint32]:
    """The first four bytes of each. They are enough to rule nearly every file out."""
    return np.sort(np.frombuffer(digests, "<u4")[:: DIGEST_BYTES // 4])


def any_shared(prefixes: NDArray[np.uint32], wanted: NDArray[np.uint32]) -> bool:
    return bool((prefixes.take(prefixes.searchsorted(wanted), mode="clip") == wanted).any())


class DigestIndex:
    def __init__(self, column: pa.ChunkedArray) -> None:
        self._halves = np.frombuffer(digest_bytes(column), "<u8").reshape(-1, 2)
        self._order = np.argsort(self._halves[:, 0])
        self._sorted = self._halves[self._order, 0]

    def rows(self, digests: bytes) -> Ints:
        """Every row that has one of these digests, in ascending order."""
        wanted = np.frombuffer(digests, "<u8").reshape(-1, 2)
        low = self._sorted.searchsorted(wanted[:, 0])
        counts = self._sorted.searchsorted(wanted[:, 0], "right") - low
        rows = self._order[ranges(low, counts)]
        return np.unique(rows[self._halves[rows, 1] == np.repeat(wanted[:, 1], counts)])
