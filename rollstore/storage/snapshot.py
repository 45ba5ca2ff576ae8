"""Opening a version of a store for reading or writing, and reading its catalog lazily."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rollstore.errors import StoreError, UsageError, listing
from rollstore.recipe import Recipe, parse_recipe
from rollstore.storage.backends.base import Backend
from rollstore.storage.backends.checksums import read_sealed
from rollstore.storage.catalog.digest_index import (
    DigestIndex,
    any_shared,
    digest_bytes,
    sorted_prefixes,
)
from rollstore.storage.catalog.meta_columns import concat
from rollstore.storage.catalog.tables import (
    BUFFER,
    TABLES,
    may_have_index,
    parts_from_table,
    read_table,
)
from rollstore.storage.catalog.take_index import TakeIndex, read_take_index
from rollstore.storage.manifest import CatalogFile, Manifest, list_versions, read_manifest
from rollstore.storage.parts.part import Part, PartInfo, Place
from rollstore.storage.retention.kept_versions import is_expired, read_tags
from rollstore.storage.retention.leases import FOLDER as LEASES
from rollstore.storage.retention.leases import Lease

FOLDERS = ("versions", "parts", "catalog")
_NO_EPISODES = TABLES["episodes"].empty_table()  # Making it costs more than a look-up does.


class Snapshot:
    """One version of a store. Its tables and parts are read on first use, and then kept."""

    def __init__(self, backend: Backend, manifest: Manifest) -> None:
        self.backend = backend
        self.manifest = manifest
        self._tables: dict[str, pa.Table] = {}
        self._open_parts: dict[str, Part] = {}
        self._prefixes = cache(partial(_read_prefixes, backend))
        self._digest_indexes: dict[CatalogFile, DigestIndex] = {}
        self._files: dict[CatalogFile, pa.Table] = {}
        self._take_indexes: dict[CatalogFile, TakeIndex | None] = {}

    @classmethod
    def open(cls, backend: Backend, version: int | str | None = None) -> Self:
        """Open an existing version: the newest, unless a number or a tag is given."""
        versions = list_versions(backend)
        if not versions:
            raise StoreError(
                f"There is no store at {backend.location}. Check the path, or make one with "
                "`rollstore ingest SOURCE --into STORE`."
            )
        if isinstance(version, str) and version.isdecimal():  # No tag is digits alone.
            version = int(version)
        if isinstance(version, str):
            if version not in (tags := read_tags(backend)):
                raise UsageError(
                    f"The store at {backend.location} has no tag '{version}'. Give a version's "
                    f"number{f', or one of {listing(tags)}' if tags else ''}."
                )
            version = tags[version]
        if version is not None and version not in versions:
            raise UsageError(
                f"The store at {backend.location} has no version {version!r}. "
                f"Choose a whole number from {versions[0]} to {versions[-1]}."
            )
        snapshot = cls(backend, read_manifest(backend, int(version or versions[-1])))
        if snapshot.manifest.version != versions[-1]:
            snapshot._require_kept()
        return snapshot

    @classmethod
    def head(cls, backend: Backend, of_buffer: bool = False) -> Self:
        """Open the version that a writer builds on: the newest, or an empty version 0.

        `of_buffer` says that the writer saves a replay buffer's checkpoints, which cannot share a
        store with other episodes.
        """
        if versions := list_versions(backend):
            require_known(backend, manifest := read_manifest(backend, versions[-1]))
            if of_buffer != (BUFFER in manifest.catalog):
                holds = "episodes of its own" if of_buffer else "a replay buffer's checkpoints"
                raise StoreError(
                    f"The store at {backend.location} holds {holds}, and a checkpoint replaces all "
                    "that a store has. Choose another folder."
                )
            return cls(backend, manifest)
        ours = (*FOLDERS, LEASES, "lost+found")
        if others := [n for n in backend.names("") if n not in ours and not n.startswith(".")]:
            raise StoreError(
                f"{backend.location} is not a store, and holds other files "
                f"({listing(sorted(others), 3)}). Choose a new or an empty folder."
            )
        return cls(backend, Manifest())

    @property
    def is_checkpoint(self) -> bool:
        """Whether it is a replay buffer's."""
        return BUFFER in self.manifest.catalog

    def lease(self) -> Lease:
        """Take a lease that stops `gc` from removing this version."""
        lease = Lease(self.backend, "reader", self.manifest.version)
        self._require_kept()
        return lease

    def table(self, name: str) -> pa.Table:
        if name not in self._tables:
            files = self.manifest.catalog.get(name, [])
            self._tables[name] = concat(
                [self.file_rows(name, file) for file in files] or [TABLES[name].empty_table()]
            )
        return self._tables[name]

    def file_rows(self, table: str, file: CatalogFile) -> pa.Table:
        if file not in self._files:
            self._files[file] = read_table(self.backend, table, [file])
        return self._files[file]

    def take_index(self, file: CatalogFile) -> TakeIndex | None:
        if may_have_index(file) and file not in self._take_indexes:
            self._take_indexes[file] = read_take_index(self.backend, file)
        return self._take_indexes.get(file)

    @cached_property
    def parts(self) -> dict[str, PartInfo]:
        return parts_from_table(self.table("parts"))

    def with_digests(self, digests: Sequence[bytes] | pa.ChunkedArray) -> pa.Table:
        """The episodes that have one of these digests, in id order."""
        wanted = (
            digest_bytes(digests) if isinstance(digests, pa.ChunkedArray) else b"".join(digests)
        )
        prefixes, found = sorted_prefixes(wanted), [_NO_EPISODES]
        if not wanted:
            return concat(found)
        for file in self.manifest.catalog.get("episodes", []):
            if file.index_checksum is None or any_shared(self._prefixes(file), prefixes):
                table = self.file_rows("episodes", file).select(TABLES["episodes"].names)
                if file not in self._digest_indexes:
                    self._digest_indexes[file] = DigestIndex(table["digest"])
                found.append(table.take(self._digest_indexes[file].rows(wanted)))
        return concat(found)

    def part(self, name: str) -> Part:
        if name not in self._open_parts:
            info = self.parts[name]
            base = None if info.base is None else self.part(info.base)
            self._open_parts[name] = Part(self.backend, info, base)
        return self._open_parts[name]

    def logged(self, place: Place) -> Place:
        """Where an episode's values lie as its log gave them."""
        if not self.manifest.derivations:  # So the table of parts need not be read.
            return place
        return place._replace(part=self.part(place.part).logged.info.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.backend, self.manifest)

    def _require_kept(self) -> None:
        if is_expired(self.backend, self.manifest.version):
            raise UsageError(
                f"Version {self.manifest.version} of the store at {self.backend.location} was "
                "removed by gc. Use a later one, and tag the versions that have to stay."
            )


def writer_lease(backend: Backend, of_buffer: bool = False) -> Lease:
    """Take a lease that protects from `gc` all that is read or written from now on."""
    while True:
        version = Snapshot.head(backend, of_buffer).manifest.version
        lease = Lease(backend, "writer", version)
        if not is_expired(backend, version):
            return lease


def require_known(backend: Backend, manifest: Manifest) -> None:
    """Refuse a manifest with entries from a newer release, which a change would lose."""
    if unknown := [*manifest.unknown, *(manifest.catalog.keys() - {*TABLES, BUFFER})]:
        raise StoreError(
            f"The store at {backend.location} has {listing(unknown)} from a newer "
            "rollstore, which writing with this one would lose. Upgrade rollstore."
        )


def _read_prefixes(backend: Backend, file: CatalogFile) -> NDArray[np.uint32]:
    return np.frombuffer(
        read_sealed(backend, file.index_path, file.objects[file.index_path]), "<u4"
    )


def stored_recipe(snapshot: Snapshot) -> Recipe:
    subject = f"The recipe in {snapshot.backend.location}, perhaps from a newer rollstore,"
    return parse_recipe(snapshot.manifest.recipe, subject)
