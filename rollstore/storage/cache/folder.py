"""The cache folder: disposable files on local disk, which all of a user's processes share.

A process that maps a file holds a shared `flock` on it, which is how the others tell that it is in
use. Files are added and removed under one lock, so the cap holds when many ranks start together.
"""

import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict

from filelock import FileLock
from platformdirs import user_cache_path

from rollstore.errors import CacheFullError, StoreError
from rollstore.units import parse_bytes, show_bytes

DEFAULT_LIMIT = "100G"
# The rest of the free space is left for checkpoints and logs.
_SHARE_OF_FREE = 0.9
# The folder is the user's choice, so nothing that is named otherwise is ever removed from it.
_OURS = re.compile(r"[0-9a-f]{32}\.(bin|json|npz|tmp)")


class Usage(TypedDict):
    path: str
    bytes: int
    limit: int


class Cache:
    """The cache folder, whose place and size limit come from the environment."""

    def __init__(self) -> None:
        root = os.environ.get("ROLLSTORE_CACHE") or user_cache_path("rollstore")
        self.root = Path(root).expanduser()
        self.folder = self.root / "v1"
        limit = os.environ.get("ROLLSTORE_CACHE_LIMIT") or DEFAULT_LIMIT
        self.limit = parse_bytes("ROLLSTORE_CACHE_LIMIT", limit)

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "lock"):
                yield
        except OSError as error:
            raise StoreError(
                f"Cannot write to the cache in {self.root}: {error.strerror}. Set ROLLSTORE_CACHE "
                "to a writable folder on a local disk."
            ) from error

    def usage(self) -> Usage:
        return Usage(path=str(self.root), bytes=sum(self._sizes().values()), limit=self.limit)

    def clear(self) -> int:
        """Remove every file, and give the bytes removed. Running loaders keep what they mapped."""
        if not self.folder.is_dir():
            return 0
        with self.locked():
            sizes = self._sizes()
            for path in sizes:
                path.unlink(missing_ok=True)
        return sum(sizes.values())

    def make_room(self, needed: int, purpose: str, keep: Path | None = None) -> None:
        """Remove idle files, least recently used first, until `needed` bytes fit. Needs the lock.

        Nothing is removed unless that makes enough room.
        """
        sizes = self._sizes()
        over_limit = sum(sizes.values()) + needed - self.limit
        over_disk = int(needed / _SHARE_OF_FREE) - shutil.disk_usage(self.folder).free
        to_remove, freed = [], 0
        for path, size in sizes.items():
            if freed >= max(over_limit, over_disk):
                break
            if path != keep and path.suffix != ".json" and _is_idle(path):
                to_remove.append(path)
                freed += size
        wanted = f"{purpose} takes {show_bytes(needed)} in the cache"
        if freed < over_limit:
            raise CacheFullError(
                f"{wanted}, which would then pass its limit of {show_bytes(self.limit)}. "
                "Raise ROLLSTORE_CACHE_LIMIT."
            )
        if freed < over_disk:
            raise CacheFullError(
                f"{wanted}, and the disk of {self.root} has too little free space. "
                "Set ROLLSTORE_CACHE to a folder on a larger disk."
            )
        for path in to_remove:
            path.unlink(missing_ok=True)

    def _sizes(self) -> dict[Path, int]:
        """The size of each of our files, least recently used first."""
        found = {}
        for path in self.folder.glob("*"):
            if _OURS.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    found[path] = path.stat()
        oldest_first = sorted(found, key=lambda path: found[path].st_mtime_ns)
        return {path: found[path].st_size for path in oldest_first}


def mark_used(path: Path) -> None:
    """Set a file's modification time to now, so that it is the last to be evicted."""
    now = time.time_ns()  # The file system's own clock moves in ticks of several milliseconds.
    # A read-only disk refuses both calls. Another user's file allows only the first.
    with suppress(OSError):
        os.utime(path)
        os.utime(path, ns=(now, now))


def _is_idle(path: Path) -> bool:
    """Whether no process has this file mapped."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
