"""Where a store's bytes live. Everything else in `storage` reaches them through `Backend`."""

import os
from collections.abc import Iterable
from typing import Protocol

from rollstore.errors import StoreError, UsageError
from rollstore.storage.listing import Listed
from rollstore.storage.local import LocalBackend
from rollstore.storage.s3 import SCHEME, S3Backend

Location = str | os.PathLike[str]


class Backend(Protocol):
    """Immutable objects under relative, slash-separated keys: what an object store offers too.

    Reading a missing object raises `DamagedStoreError`, and any other failure `StoreError`.
    """

    @property
    def location(self) -> str:
        """An address that `open_backend` turns into the same backend in any process."""

    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        """Bytes `start` up to `stop` of an object; fewer if it is shorter."""

    def size(self, key: str) -> int: ...

    def names(self, folder: str) -> list[str]:
        """The names directly under a folder; none if it does not exist."""

    def walk(self, folder: str) -> list[Listed]:
        """Every object under a folder, at any depth."""

    def write(self, key: str, pieces: Iterable[bytes]) -> None:
        """Write an object that nothing refers to yet. It need not be durable until `flush`."""

    def flush(self, keys: Iterable[str]) -> None: ...

    def touch(self, key: str) -> None:
        """Create an empty object, or renew its time."""

    def publish(self, key: str, data: bytes) -> bool:
        """Create an object atomically and durably. Returns False if it already exists."""

    def remove(self, key: str) -> None:
        """Remove an object, unless it is gone already."""

    def discard(self, key: str) -> None:
        """Remove an unpublished object or folder, as far as possible."""


def is_remote(location: str) -> bool:
    if "://" in location and not location.startswith(SCHEME) and not os.path.exists(location):
        raise StoreError(f"{location} is a URL that rollstore cannot reach. Give a path, or s3://.")
    return location.startswith(SCHEME)


def open_backend(location: Location) -> Backend:
    if not isinstance(location, str | os.PathLike) or not (text := os.fspath(location)):
        raise UsageError(f"A store is named by its path, not by {location!r}.")
    if text.startswith("s3:/") and not text.startswith(SCHEME):
        raise UsageError(f"{text} has lost a slash, as a URL does in a Path. Give it as text.")
    if is_remote(text):
        return S3Backend(text.rstrip("/"))
    return LocalBackend(os.path.realpath(os.path.expanduser(location)))
