"""Stores as sources. One is as new as its newest version, whatever else happens to its files."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

from rollstore.errors import SourceError, StoreError, TransientError, UsageError
from rollstore.storage.backends import open_backend
from rollstore.storage.snapshot import FOLDERS, Snapshot
from rollstore.tasks.sources.source import Source, SourceVerdict

NOT_NAMED = SourceVerdict(
    "ignored", "It is a store, not a folder of logs. To merge it in, name it as a source."
)


class UnreadableStoreError(SourceError):
    """A store that is a source failed to be read. It may be mended without a new version."""


def is_store(names: Iterable[str]) -> bool:
    """Whether a folder with these entries is a store."""
    return set(names).issuperset(FOLDERS)


def examine_store(root: str, path: str) -> Source:
    """A store as it is now. If it cannot be opened, reading it will say why."""
    source = Source(root, path, is_folder=True, named=True, is_store=True)
    try:
        size, mtime_ns = measure(newest(source))
    except UnreadableStoreError:
        return source
    return source._replace(size=size, mtime_ns=mtime_ns)


def newest(source: Source) -> Snapshot:
    with reading_store():
        return Snapshot.open(open_backend(source.location))


def measure(snapshot: Snapshot) -> tuple[int, int]:
    """A version's size and time. It is dated in whole seconds, so its random id is the fraction."""
    manifest = snapshot.manifest
    with reading_store():
        size = int(snapshot.table("parts")["stored_bytes"].to_numpy().sum())
    seconds = int(datetime.fromisoformat(manifest.created).timestamp())
    return size, seconds * 10**9 + int(manifest.commit_id, 16) % 10**9


@contextmanager
def reading_store() -> Iterator[None]:
    """Make a failure the source's fault. One of the store that is being written ends the run."""
    try:
        yield
    except TransientError:
        raise
    except (StoreError, UsageError) as error:
        raise UnreadableStoreError(str(error)) from error
