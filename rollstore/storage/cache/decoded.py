"""Decoded copies of fields in the cache: one flat file for each, mapped by every process.

A file holds parts end to end, and only ever grows. An index names the file and lists the parts in
it. The index is replaced after their rows are on disk, so a half-built file is never trusted.
"""

import fcntl
import json
import mmap
import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from rollstore.episode import Ints, Values
from rollstore.errors import CacheFullError
from rollstore.progress import meter
from rollstore.storage.cache.contents import Decoded
from rollstore.storage.cache.folder import Cache, mark_used
from rollstore.storage.parts.part import Part, array_name
from rollstore.storage.parts.stored_array import StoredArray
from rollstore.storage.snapshot import Snapshot

# Linux can keep what is written in aligned blocks of this size in huge pages, which makes random
# reads from a large file a sixth faster.
_HUGE_PAGE = 2 << 20


class Mapped(NamedTuple):
    rows: Values  # Read-only.
    starts: Ints  # The row at which each part begins, and the one at which it has ended.
    stops: Ints


def map_field(
    snapshot: Snapshot, name: str, final: bool, parts: Sequence[str], contents: Decoded
) -> Mapped:
    """Map a field's steps or final values from the cache, decoding any parts that it lacks."""
    cache = Cache()
    identity = f"{snapshot.manifest.store_id} {array_name(name, final)} {contents.name}"
    index = cache.folder / f"{xxhash.xxh3_128_hexdigest(identity.encode())}.json"
    with suppress(KeyError, OSError):  # A warm start does not wait for others' builds.
        return _CacheFile(index, contents).map(parts)
    with cache.locked():
        file = _CacheFile(index, contents)
        file.add_missing(cache, name, final, [snapshot.part(part) for part in dict.fromkeys(parts)])
        return file.map(parts)


class _CacheFile:
    """The decoded rows of one field, and the index of the parts that they come from."""

    def __init__(self, index: Path, contents: Decoded) -> None:
        self._index, self._contents, self._field = index, contents, contents.row
        try:
            document = json.loads(index.read_bytes())
            self._data = index.with_name(document["file"])
            self._offsets: dict[str, int] = document["offsets"]
            self._rows: int = document["rows"]
            intact = self._data.stat().st_size >= self._rows * self._field.row_bytes
        except (OSError, ValueError, KeyError, TypeError):
            intact = False
        if not intact:
            self._start_afresh()

    def map(self, parts: Sequence[str]) -> Mapped:
        starts = np.array([self._offsets[part] for part in parts])
        edges = np.array([*sorted(self._offsets.values()), self._rows])
        with self._data.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)  # It lasts as long as the map does.
            size = self._rows * self._field.row_bytes
            mapped = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        if self._field.row_bytes < mmap.PAGESIZE:  # Large rows gain little, and may not fit in RAM.
            with suppress(AttributeError, OSError):  # Only some builds of Linux have huge pages.
                mapped.madvise(mmap.MADV_HUGEPAGE)
        mark_used(self._data)
        rows = np.ndarray((self._rows, *self._field.shape), self._field.dtype, mapped)
        return Mapped(rows, starts, edges[edges.searchsorted(starts, "right")])

    def add_missing(self, cache: Cache, name: str, final: bool, parts: list[Part]) -> None:
        """Add the parts that are missing, and open no other. Needs the cache's lock."""

        def size(some: list[Part]) -> int:
            steps = sum(part.info.episodes if final else part.info.rows for part in some)
            return self._contents.bytes_for(steps)

        missing = [part for part in parts if part.info.name not in self._offsets]
        if not missing:
            return
        purpose = f"Decoding '{name}'"
        try:
            cache.make_room(size(missing), purpose, keep=self._data)
        except CacheFullError:
            # The file may be full of parts that later versions no longer use.
            unused = self._rows * self._field.row_bytes + size(missing) - size(parts)
            if unused <= 0:
                raise
            cache.make_room(max(size(missing) - unused, 0), purpose, keep=self._data)
            self._data.unlink()
            self._start_afresh()
            missing = parts
        meter().begin(purpose, size(missing))
        self._append([part.array(name, final) for part in missing])

    def _start_afresh(self) -> None:
        """Switch to an empty file with a new name: another process may have the old one mapped."""
        self._data = self._index.with_name(f"{uuid.uuid4().hex}.bin")
        self._offsets, self._rows = {}, 0

    def _append(self, arrays: list[StoredArray]) -> None:
        if not self._rows:
            self._save_index()  # So that the next build takes the file over if this one dies.
        with self._data.open("ab") as file:
            size, waiting = self._rows * self._field.row_bytes, bytearray()
            file.truncate(size)  # What a failed build left.
            for array in arrays:
                self._offsets[array.part] = self._rows
                for rows in self._contents.rows_of(array):
                    waiting += rows.data
                    aligned = len(waiting) - (size + len(waiting)) % _HUGE_PAGE
                    if aligned > 0:
                        size += file.write(memoryview(waiting)[:aligned])
                        del waiting[:aligned]
                    self._rows += len(rows)
            file.write(waiting)
            file.flush()
            os.fsync(file.fileno())
        self._save_index()

    def _save_index(self) -> None:
        document = {"file": self._data.name, "rows": self._rows, "offsets": self._offsets}
        draft = self._index.with_suffix(".tmp")
        draft.write_text(json.dumps(document))
        draft.replace(self._index)
