"""The interface to a store's bytes, which the local and S3 backends implement."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol


class Listed(NamedTuple):
    """An object, as a listing describes it."""

    key: str
    size: int
    modified: float  # Seconds since 1970, by the backend's clock.
    tag: str = ""  # Changes with the content, where the backend has such a thing.


class Backend(Protocol):
    """Immutable objects under relative, slash-separated keys, as in an object store.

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

    def flush(self, keys: Iterable[str]) -> None:
        """Make written objects durable."""

    def touch(self, key: str) -> None:
        """Create an empty object, or renew its time."""

    def publish(self, key: str, data: bytes) -> bool:
        """Create an object atomically and durably. Returns False if it already exists."""

    def remove(self, key: str) -> None:
        """Remove an object, unless it is gone already."""

    def discard(self, key: str) -> None:
        """Remove an unpublished object or folder, as far as possible."""
