"""Removing the objects that nothing needs any more.

No lock is taken, so the order of the steps is what makes this safe. Objects are listed first, then
leases, then versions: an object's writer still holds its lease, or has committed, or is dead.
The versions to expire are recorded next, and only then are leases, tags and versions read for the
decision. Whoever takes a lease checks that record afterwards, so one of the two sees the other.
"""

import re
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple, TypedDict

from rollstore.arguments import whole_number
from rollstore.errors import DamagedStoreError
from rollstore.progress import meter, metering
from rollstore.storage.backends import Location, open_backend
from rollstore.storage.backends.base import Backend, Listed
from rollstore.storage.catalog.tables import read_table
from rollstore.storage.manifest import CatalogFile, list_versions, manifest_key, read_manifest
from rollstore.storage.parts.part import part_key
from rollstore.storage.retention.kept_versions import (
    EXPIRED,
    TAGS,
    read_expired,
    read_tags,
    record_expired,
)
from rollstore.storage.retention.leases import LAPSE_SECONDS, held_leases
from rollstore.storage.snapshot import Snapshot, require_known
from rollstore.units import counted, parse_seconds, show_bytes

# What is kept or removed as a whole: a part, a catalog file, or a draft. Nothing else is removed.
_UNIT = re.compile(
    r"parts/[0-9a-f]{32}\.zarr(?=/)|catalog/\w+-[0-9a-f]{32}\.(parquet|digests|takes)$"
    r"|\w+/\.[0-9a-f]{32}\.tmp$"
)


class Collection(TypedDict):
    """The result of `gc`: what it removed, or would remove in a dry run."""

    dry_run: bool
    expired: list[int]  # The versions that this run expires.
    objects: int
    bytes: int


class _Claims(NamedTuple):
    """What leases and tags protect at one moment."""

    versions: set[int]
    writing_since: float  # A newer object may belong to a running writer.
    lapsed: list[str]  # The keys of leases whose holders are gone.


def gc(
    store: Location, *, keep: int = 1, grace: str | float = "7d", dry_run: bool = False
) -> Collection:
    """Expire old versions, and remove the objects that only they, or dead writers, used.

    A version stays if it is one of the last `keep`, was the newest within `grace`, or has a tag or
    a lease. `grace` is 0, or a duration like "12h". No object younger than that is removed.
    """
    keep, cutoff = whole_number("keep", keep, 1), time.time() - parse_seconds("grace", grace)
    backend = Snapshot.open(open_backend(store)).backend
    units: dict[str, list[Listed]] = defaultdict(list)
    modified = {}
    for folder in ("parts", "catalog", "versions", TAGS, EXPIRED):
        for each in backend.walk(folder):
            modified[each.key] = each.modified
            if match := _UNIT.match(each.key):
                units[match[0]].append(each)

    first = _read_claims(backend)
    numbers = list_versions(backend)
    expired, _ = read_expired(backend)
    # A version stopped being the newest when the next one's manifest was written.
    old = {n for n in numbers[:-keep] if modified.get(manifest_key(n + 1), cutoff + 1) <= cutoff}
    expiring = old - expired - first.versions
    needed = _NeededUnits(backend)
    needed.add(set(numbers) - expired - expiring)  # Damage ends the run before anything changes.
    if not dry_run:
        record_expired(backend, expiring)
    second = _read_claims(backend)
    needed.add(set(list_versions(backend)) - expired - expiring)
    for version in first.versions | second.versions:
        with suppress(DamagedStoreError):  # It was removed before it was claimed.
            needed.add({version})

    limit = min(cutoff, first.writing_since, second.writing_since)
    objects: list[Listed] = []
    for unit, members in units.items():
        if unit not in needed.units:
            objects += _removable(unit, members, limit)
    if not dry_run:
        with metering(lines=False):
            meter().begin("Removing", len(objects))
            for key in [*(each.key for each in objects), *second.lapsed]:
                backend.remove(key)
                meter().advance(1)
    size = sum(each.size for each in objects)
    return Collection(dry_run=dry_run, expired=sorted(expiring), objects=len(objects), bytes=size)


def describe_collection(outcome: Collection) -> str:
    verb, size = "Would remove" if outcome["dry_run"] else "Removed", show_bytes(outcome["bytes"])
    return (
        f"{verb} {counted(len(outcome['expired']), 'version')} and "
        f"{counted(outcome['objects'], 'object')}, of {size}."
    )


def _removable(unit: str, objects: list[Listed], limit: float) -> list[Listed]:
    """An unused unit's objects in the order of removal, or none if any is newer than `limit`."""
    if unit.endswith(".tmp"):  # A draft may be on its way to being published.
        limit -= LAPSE_SECONDS
    if max(each.modified for each in objects) > limit:
        return []
    # A part's zarr.json goes first, because a commit takes it as proof that the part is whole.
    return sorted(objects, key=lambda each: each.key != f"{unit}/zarr.json")


def _read_claims(backend: Backend) -> _Claims:
    """Read the leases, then the tags. A tag is written under a lease, so one of them is seen."""
    leases = list(held_leases(backend))
    live = [lease for lease in leases if not lease.lapsed]
    versions = {lease.version for lease in live} | set(read_tags(backend).values())
    if writers := [lease for lease in live if lease.writes]:
        oldest = min(lease.version for lease in writers)
        versions.update(number for number in list_versions(backend) if number >= oldest)
    since = min((lease.since - LAPSE_SECONDS for lease in writers), default=float("inf"))
    return _Claims(versions - {0}, since, [lease.key for lease in leases if lease.lapsed])


class _NeededUnits:
    """The catalog files and the parts that some versions use."""

    def __init__(self, backend: Backend) -> None:
        self.units: set[str] = set()
        self._backend = backend
        self._versions: set[int] = set()
        self._files: set[CatalogFile] = set()

    def add(self, versions: set[int]) -> None:
        for version in versions - self._versions:
            manifest = read_manifest(self._backend, version)
            require_known(self._backend, manifest)
            for files in manifest.catalog.values():
                self.units.update(key for file in files for key in file.objects)
                self.units.update(file.take_index_path for file in files)
            for file in set(manifest.catalog["parts"]) - self._files:
                names = read_table(self._backend, "parts", [file])["name"].to_pylist()
                self.units.update(map(part_key, names))
                self._files.add(file)
            self._versions.add(version)
