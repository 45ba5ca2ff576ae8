"""The decoded cache: one flat file per field on local disk, mapped by every process that trains.

A file holds parts end to end, and only ever grows. Beside it, an index lists the parts that are in
it. The index is replaced after their rows are on disk, so a half-built file is never trusted.
"""

import json
import mmap
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash
from filelock import FileLock
from platformdirs import user_cache_path

from rollstore.episode import Field, Ints, Values
from rollstore.errors import StoreError
from rollstore.progress import meter
from rollstore.storage.part import Part
from rollstore.storage.snapshot import Snapshot


def cache_root() -> Path:
    return Path(os.environ.get("ROLLSTORE_CACHE") or user_cache_path("rollstore")).expanduser()


def map_array(snapshot: Snapshot, name: str, parts: Sequence[str]) -> tuple[Values, Ints]:
    """The array `name` of these parts, as read-only rows, and the first row of each part."""
    opened = [snapshot.part(part) for part in parts]
    field = opened[0].info.signature.fields[name.partition("/")[2]]
    folder = cache_root() / xxhash.xxh3_64_hexdigest(snapshot.manifest.store_id.encode())
    stem = folder / xxhash.xxh3_64_hexdigest(f"{name} {field}".encode())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(stem.with_suffix(".lock")):
            file = _CacheFile(stem, field)
            file.extend(name, [part for part in opened if part.info.name not in file.offsets])
            return file.map(), np.array([file.offsets[part] for part in parts])
    except OSError as error:
        raise StoreError(
            f"Cannot build the cache in {folder}: {error.strerror}. Set ROLLSTORE_CACHE to a "
            "writable folder on a local disk."
        ) from error


class _CacheFile:
    """To be used under the lock."""

    def __init__(self, stem: Path, field: Field) -> None:
        self._data, self._index = stem.with_suffix(".bin"), stem.with_suffix(".json")
        self._field = field
        self.offsets: dict[str, int] = {}
        self._rows = 0
        try:
            index = json.loads(self._index.read_bytes())
            if self._data.stat().st_size >= index["rows"] * field.row_bytes:
                self.offsets, self._rows = index["offsets"], index["rows"]
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            pass
        if not self._rows:  # Another process may have the old file mapped, so never reuse it.
            self._index.unlink(missing_ok=True)
            self._data.unlink(missing_ok=True)

    def extend(self, name: str, parts: list[Part]) -> None:
        if not parts:
            return
        with self._data.open("ab", buffering=4 << 20) as file:
            file.truncate(self._rows * self._field.row_bytes)  # What a failed build left.
            needed = sum(part.arrays[name].rows for part in parts) * self._field.row_bytes
            self._require_space(needed)
            meter().begin(f"Decoding {name.partition('/')[2]}", needed)
            for part in parts:
                self.offsets[part.info.name] = self._rows
                for rows in part.scan(name):
                    file.write(rows.data)
                    self._rows += len(rows)
                    meter().advance(rows.nbytes)
            file.flush()
            os.fsync(file.fileno())
        draft = self._index.with_suffix(".tmp")
        draft.write_text(json.dumps({"rows": self._rows, "offsets": self.offsets}))
        draft.replace(self._index)

    def map(self) -> Values:
        with self._data.open("rb") as file:
            size = self._rows * self._field.row_bytes
            mapped = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, self._field.dtype).reshape(self._rows, *self._field.shape)

    def _require_space(self, needed: int) -> None:
        free = shutil.disk_usage(self._data.parent).free
        if needed > free:
            raise StoreError(
                f"The cache needs {needed / 1e6:,.0f} MB more in {self._data.parent}, and "
                f"{free / 1e6:,.0f} MB are free. Set ROLLSTORE_CACHE to a folder on a larger "
                "disk, or load fewer fields."
            )
