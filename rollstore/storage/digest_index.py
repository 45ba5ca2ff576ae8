"""Finding episodes of a version by digest, without a Python object for each."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rollstore.episode import Ints, ranges
from rollstore.storage.digest import DIGEST_BYTES


def digest_bytes(column: pa.ChunkedArray) -> bytes:
    flat = column.combine_chunks()
    start, size = flat.offset * DIGEST_BYTES, len(flat) * DIGEST_BYTES
    return bytes(flat.buffers()[1].slice(start, size)) if size else b""


class DigestIndex:
    def __init__(self, column: pa.ChunkedArray) -> None:
        self._halves = np.frombuffer(digest_bytes(column), "<u8").reshape(-1, 2)
        self._order = np.argsort(self._halves[:, 0])
        self._sorted = self._halves[self._order, 0]

    def rows(self, digests: Sequence[bytes]) -> Ints:
        """Every row that has one of these digests, in ascending order."""
        wanted = np.frombuffer(b"".join(set(digests)), "<u8").reshape(-1, 2)
        low = self._sorted.searchsorted(wanted[:, 0])
        counts = self._sorted.searchsorted(wanted[:, 0], "right") - low
        rows = self._order[ranges(low, counts)]
        return np.sort(rows[self._halves[rows, 1] == np.repeat(wanted[:, 1], counts)])
