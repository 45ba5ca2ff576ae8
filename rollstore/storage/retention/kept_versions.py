"""Tags, which keep a version, and the records of the versions that `gc` has expired."""

import json
import re
import uuid
from collections.abc import Collection

from rollstore.errors import DamagedStoreError, UsageError
from rollstore.storage.backends.base import Backend
from rollstore.storage.catalog.ledger import as_runs, from_runs

TAGS, EXPIRED = "tags", "expired"
# Not a bare number, so that a tag is never taken for a version. Lower case suits every file system.
_TAG = re.compile(r"(?![0-9]+$)[a-z0-9][a-z0-9._-]{0,99}")
_RECORD = re.compile(r"[0-9a-f]{32}\.json")


def tag_key(name: str) -> str:
    if not isinstance(name, str) or not _TAG.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot be a tag. Use up to 100 lower-case letters, digits, dots, dashes and "
            "underscores, and not digits alone."
        )
    return f"{TAGS}/{name}"


def read_tags(backend: Backend) -> dict[str, int]:
    names = sorted(filter(_TAG.fullmatch, backend.names(TAGS)))
    found = {name: _read_json(backend, f"{TAGS}/{name}", int) for name in names}
    return {name: version for name, version in found.items() if isinstance(version, int)}


def read_expired(backend: Backend) -> tuple[set[int], list[str]]:
    """The versions that are recorded as expired, and the keys of those records."""
    while True:  # A record is removed only after its replacement exists, so list again.
        keys = [f"{EXPIRED}/{name}" for name in backend.names(EXPIRED) if _RECORD.fullmatch(name)]
        records = [_read_json(backend, key, list) for key in keys]
        if all(isinstance(runs, list) for runs in records):
            return {v for runs in records if isinstance(runs, list) for v in from_runs(runs)}, keys


def record_expired(backend: Backend, versions: Collection[int]) -> None:
    """Add versions to the expired ones, in one new record that replaces the earlier records."""
    known, keys = read_expired(backend)
    if not known.issuperset(versions):
        runs = as_runs(sorted(known.union(versions)))
        backend.publish(f"{EXPIRED}/{uuid.uuid4().hex}.json", json.dumps(runs).encode())
        for key in keys:
            backend.remove(key)


def is_expired(backend: Backend, version: int) -> bool:
    """Whether `gc` has expired a version. A tag added while `gc` was deciding still keeps it."""
    return version in read_expired(backend)[0] and version not in read_tags(backend).values()


def _read_json(backend: Backend, key: str, kind: type) -> object:
    """Parse an object as JSON of this type. None if it was removed since it was listed."""
    try:
        data = backend.read(key)
    except DamagedStoreError:
        return None
    try:
        if isinstance(value := json.loads(data), kind):
            return value
    except ValueError:
        pass
    raise DamagedStoreError(backend.location, key, "cannot be parsed")
