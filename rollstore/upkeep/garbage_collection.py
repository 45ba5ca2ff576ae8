"""Removing the objects that nothing needs any more.

No lock is taken, so the order of the steps is what makes this safe. Objects are listed first, then
leases, then versions: an object's writer still holds its lease, or has committed, or is dead.
The versions to give up are recorded next, and only then are leases, tags and versions read for the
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

# What stands or falls together: a part, a catalog file, or a draft. Nothing else is ever removed.
_UNIT = re.compile(
    r"parts/[0-9a-f]{32}\.zarr(?=/)|catalog/\w+-[0-9a-f]{32}\.(parquet|digests)$"
    r"|\w+/\.[0-9a-f]{32}\.tmp$"
)


class Collection(TypedDict):
    dry_run: bool
    expired: list[int]  # The versions that this run gives up.
    objects: int
    bytes: int


class _Claims(NamedTuple):
    versions: set[int]
    writing_since: float  # What is newer may be a running writer's.
    lapsed: list[str]


def gc(
    store: Location, *, keep: int = 1, grace: str | float = "7d", dry_run: bool = False
) -> Collection:
    """Give up old versions, and remove what only they, or dead writers, had.

    A version stays if it is one of the last `keep`, was the newest within `grace`, or has a tag or
    a lease. `grace` is in seconds, or like "12h". No object that is younger than that is removed.
    """
    keep, cutoff = whole_number("keep", keep, 1), time.time() - parse_seconds("grace", grace)
    backend = Snapshot.open(open_backend(store)).backend
    units: dict[str, list[Listed]] = defaultdict(list)
    modified = {}
    for each in (
        e for f in ("parts", "catalog", "versions", TAGS, EXPIRED) for e in backend.walk(f)
    ):
        modified[each.key] = each.modified
        if match := _UNIT.match(each.key):
            units[match[0]].append(each)

    first, numbers, known = _claims(backend), list_versions(backend), read_expired(backend)[0]
    old = {n for n in numbers[:-keep] if modified.get(manifest_key(n + 1), cutoff + 1) <= cutoff}
    expiring = old - known - first.versions
    needs = _Needs(backend)
    needs.add(set(numbers) - known - expiring)  # Damage ends the run before anything changes.
    if not dry_run:
        record_expired(backend, expiring)
    second = _claims(backend)
    needs.add(set(list_versions(backend)) - known - expiring)
    for version in first.versions | second.versions:
        with suppress(DamagedStoreError):  # It was given up before it was claimed.
            needs.add({version})

    limit = min(cutoff, first.writing_since, second.writing_since)
    doomed = [
        sorted(objects, key=lambda each: each.key != f"{unit}/zarr.json")  # Commits look for it.
        for unit, objects in units.items()
        if unit not in needs.units
        and max(each.modified for each in objects) <= limit - LAPSE_SECONDS * unit.endswith(".tmp")
    ]
    objects = [each for group in doomed for each in group]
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


def _claims(backend: Backend) -> _Claims:
    """A tag is written under a lease, so reading them in this order cannot miss both."""
    leases = list(held_leases(backend))
    live = [lease for lease in leases if not lease.lapsed]
    versions = {lease.version for lease in live} | set(read_tags(backend).values())
    if writers := [lease for lease in live if lease.writes]:
        oldest = min(lease.version for lease in writers)
        versions.update(number for number in list_versions(backend) if number >= oldest)
    since = min((lease.since - LAPSE_SECONDS for lease in writers), default=float("inf"))
    return _Claims(versions - {0}, since, [lease.key for lease in leases if lease.lapsed])


class _Needs:
    """The catalog files and the parts of some versions."""

    def __init__(self, backend: Backend) -> None:
        self.units: set[str] = set()
        self._backend = backend
        self._versions: set[int] = set()
        self._files: set[CatalogFile] = set()

    def add(self, versions: set[int]) -> None:
        for version in versions - self._versions:
            require_known(self._backend, manifest := read_manifest(self._backend, version))
            self.units.update(
                k for files in manifest.catalog.values() for f in files for k in f.objects
            )
            for file in set(manifest.catalog["parts"]) - self._files:
                names = read_table(self._backend, "parts", [file])["name"].to_pylist()
                self.units.update(map(part_key, names))
                self._files.add(file)
            self._versions.add(version)
