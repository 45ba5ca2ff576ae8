"""The cache folder: disposable files on local disk, which all of a user's processes share.

A process that maps a file holds a shared `flock` on it, which is how the others tell that it is in
use. Files are added and removed under one lock, so the cap holds when many ranks start together.
Files whose names end in the same 16 digits, as a field's file and its index do, are one *entry*,
and are removed together.
"""

import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self, TypedDict

from filelock import FileLock
from platformdirs import user_cache_path

from rollstore.errors import CacheFullError, StoreError
from rollstore.units import parse_bytes, show_bytes

DEFAULT_LIMIT = "100G"
# The rest of the free space is left for checkpoints and logs.
_SHARE_OF_FREE = 0.9
# The folder is the user's choice, so nothing that is named otherwise is ever removed from it.
_OURS = re.compile(r"[0-9a-f]{32}\.(bin|json|npz|tmp)")

Sizes = dict[Path, int]


class Usage(TypedDict):
    path: str
    bytes: int
    limit: int


class Cache:
    """The cache folder, whose place and size limit come from the environment.

    Use it in a `with` block to write. It takes the lock at the first write and holds it to the end
    of the block, so that the folder is listed once, however many fields are added.
    """

    def __init__(self) -> None:
        root = os.environ.get("ROLLSTORE_CACHE") or user_cache_path("rollstore")
        self.root = Path(root).expanduser()
        self.folder = self.root / "v1"
        limit = os.environ.get("ROLLSTORE_CACHE_LIMIT") or DEFAULT_LIMIT
        self.limit = parse_bytes("ROLLSTORE_CACHE_LIMIT", limit)
        self._held = ExitStack()
        self._entries: dict[str, Sizes] | None = None  # Only while the lock is held.
        self._bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._entries = None
        self._held.close()

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            if self._entries is None:
                self.folder.mkdir(parents=True, exist_ok=True)
                self._held.enter_context(FileLock(self.folder / "lock"))
                self._entries = self._list()
                self._bytes = _total(*self._entries.values())
            yield
        except OSError as error:
            raise StoreError(
                f"Cannot write to the cache in {self.root}: {error.strerror}. Set ROLLSTORE_CACHE "
                "to a writable folder on a local disk."
            ) from error

    def usage(self) -> Usage:
        return Usage(path=str(self.root), bytes=_total(*self._list().values()), limit=self.limit)

    def clear(self) -> int:
        """Remove every file, and give the bytes removed. Running loaders keep what they mapped."""
        if not self.folder.is_dir():
            return 0
        with self, self.writing():
            removed = self._bytes
            for entry in list(self._listed):
                self._remove(entry)
        return removed

    def settle(self, *files: Path) -> None:
        """Record that an entry now consists of these files, and remove any others that it had."""
        entry = entry_of(files[0])
        before = self._listed.pop(entry, {})
        for path in before.keys() - files:
            path.unlink(missing_ok=True)
        self._listed[entry] = {path: path.stat().st_size for path in files if path.exists()}
        self._bytes += _total(self._listed[entry]) - _total(before)

    def make_room(self, needed: int, purpose: str, keep: Path | None = None) -> None:
        """Remove idle entries, least recently used first, until `needed` bytes fit.

        Nothing is removed unless that makes enough room.
        """
        over_limit = self._bytes + needed - self.limit
        over_disk = int(needed / _SHARE_OF_FREE) - shutil.disk_usage(self.folder).free
        to_remove, freed = [], 0
        for entry, sizes in self._listed.items():
            if freed >= max(over_limit, over_disk):
                break
            if not (keep and entry == entry_of(keep)) and all(map(_is_idle, sizes)):
                to_remove.append(entry)
                freed += _total(sizes)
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
        for entry in to_remove:
            self._remove(entry)

    @property
    def _listed(self) -> dict[str, Sizes]:
        assert self._entries is not None, "This needs `writing`."
        return self._entries

    def _remove(self, entry: str) -> None:
        for path, size in self._listed.pop(entry).items():
            path.unlink(missing_ok=True)
            self._bytes -= size

    def _list(self) -> dict[str, Sizes]:
        """Our entries, least recently used first."""
        found = {}
        for path in self.folder.glob("*"):
            if _OURS.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    found[path] = path.stat()
        entries: dict[str, Sizes] = {}
        for path in sorted(found, key=lambda path: found[path].st_mtime_ns):
            entry = entry_of(path)
            entries[entry] = {**entries.pop(entry, {}), path: found[path].st_size}
        return entries


def entry_of(path: Path) -> str:
    return path.stem[-16:]


def _total(*entries: Sizes) -> int:
    return sum(sum(sizes.values()) for sizes in entries)


def mark_used(path: Path) -> None:
    """Set a file's modification time to now, so that its entry is the last to be evicted."""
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
