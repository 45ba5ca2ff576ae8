"""Where a store's bytes live. Everything else in `storage` reaches them through `Backend`."""

import os
from collections.abc import Iterable
from typing import Protocol

from rollstore.errors import StoreError, UsageError
from rollstore.storage.local import LocalBackend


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

    def write(self, key: str, pieces: Iterable[bytes]) -> None:
        """Write an object that nothing refers to yet. It need not be durable until `flush`."""

    def flush(self, keys: Iterable[str]) -> None: ...

    def publish(self, key: str, data: bytes) -> bool:
        """Create an object atomically and durably. Returns False if it already exists."""

    def discard(self, key: str) -> None:
        """Remove an unpublished object or folder, as far as possible."""


def open_backend(location: str | os.PathLike[str]) -> Backend:
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        raise UsageError(f"A store is named by its path, not by {location!r}.")
    if "://" in os.fspath(location):
        raise StoreError(f"{location} is a URL, and stores live on file systems. Give a path.")
    return LocalBackend(os.path.realpath(os.path.expanduser(location)))
