"""A store in a folder of a local or network file system."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rollstore.errors import DamagedStoreError, StoreError, TransientError, is_transient
from rollstore.storage.backends.base import Listed


@dataclass(frozen=True)
class LocalBackend:
    location: str

    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        path = f"{self.location}/{key}"
        # `_reading` is entered only on failure: a compressed batch makes dozens of these calls.
        try:
            if stop is None:
                with open(path, "rb", buffering=0) as file:
                    file.seek(start)
                    return file.readall()
            descriptor = os.open(path, os.O_RDONLY)
            try:
                return os.pread(descriptor, stop - start, start)
            finally:
                os.close(descriptor)
        except OSError:
            with self._reading(key):
                raise

    def size(self, key: str) -> int:
        with self._reading(key) as path:
            return path.stat().st_size

    def names(self, folder: str) -> list[str]:
        with self._reading(folder) as path:
            if os.path.isfile(self.location):
                raise StoreError(
                    f"{self.location} is a file, and a store is a folder. "
                    "Give the folder that `rollstore ingest --into` names."
                )
            return os.listdir(path) if path.is_dir() else []

    def walk(self, folder: str) -> list[Listed]:
        found = []
        with self._reading(folder), suppress(FileNotFoundError):
            for entry in list(os.scandir(os.path.join(self.location, folder))):
                key = f"{folder}/{entry.name}"
                with suppress(FileNotFoundError):  # Another process may be removing it.
                    if entry.is_dir(follow_symlinks=False):
                        found += self.walk(key)
                    else:
                        found.append(Listed(key, entry.stat().st_size, entry.stat().st_mtime))
        return found

    def write(self, key: str, pieces: Iterable[bytes]) -> None:
        with self._writing(key) as path:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.writelines(pieces)

    def flush(self, keys: Iterable[str]) -> None:
        # A new file survives a power cut only if every folder that leads to it does.
        entries = {str(entry) for key in keys for entry in (key, *Path(key).parents)}
        for entry in sorted(entries, reverse=True):
            with self._writing(entry) as path:
                fsync(path)

    def touch(self, key: str) -> None:
        with self._writing(key) as path:
            path.parent.mkdir(exist_ok=True)  # Never the store's own, which may have been removed.
            path.touch()

    def publish(self, key: str, data: bytes) -> bool:
        draft = str(Path(key).with_name(f".{uuid.uuid4().hex}.tmp"))
        try:
            self.write(draft, [data])
            self.flush([draft])
            with suppress(OSError):  # The store's parent may be closed to us.
                fsync(Path(self.location).parent)
            with self._writing(key) as path:
                if not self._link(Path(self.location, draft), path):
                    return False
                fsync(path.parent)
                return True
        finally:
            self.discard(draft)

    def remove(self, key: str) -> None:
        with self._writing(key) as path:
            path.unlink(missing_ok=True)
        with suppress(OSError):  # The folders of a part go with its last file.
            for folder in Path(key).parents[:-2]:
                Path(self.location, folder).rmdir()

    def discard(self, key: str) -> None:
        path = Path(self.location, key)
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            path.unlink()

    def _link(self, draft: Path, path: Path) -> bool:
        """Publish a draft by a hard link, which unlike a rename fails if `path` exists."""
        try:
            os.link(draft, path)
        except FileExistsError:
            return False
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                raise
            raise StoreError(
                f"The file system of {self.location} has no hard links, which commits need. "
                "Ingest into a store on another file system; it can be copied here afterwards."
            ) from error
        return True

    @contextmanager
    def _reading(self, key: str) -> Iterator[Path]:
        """Give a key's path, and turn an `OSError` in the block into a `StoreError`."""
        path = Path(self.location, key)
        try:
            yield path
        except FileNotFoundError as error:
            raise DamagedStoreError(self.location, key, "is missing") from error
        except OSError as error:
            raise _error_class(error)(
                f"Cannot read {path}: {error.strerror}. Check the disk and the permissions."
            ) from error

    @contextmanager
    def _writing(self, key: str) -> Iterator[Path]:
        path = Path(self.location, key)
        try:
            yield path
        except OSError as error:
            raise _error_class(error)(
                f"Cannot write {path}: {error.strerror}. Check the path, the free space and the "
                "permissions, then run again. Committed versions are unharmed."
            ) from error


def _error_class(error: OSError) -> type[StoreError]:
    return TransientError if is_transient(error) else StoreError


def fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
