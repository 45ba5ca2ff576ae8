"""One version of a store, read lazily."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from rollstore.errors import StoreError, UsageError, listing
from rollstore.storage.backend import Backend
from rollstore.storage.catalog import BUFFER, TABLES, parts_from_table, read_table
from rollstore.storage.digest_index import DigestIndex
from rollstore.storage.manifest import Manifest, list_versions, read_manifest
from rollstore.storage.part import Part, PartInfo

FOLDERS = ("versions", "parts", "catalog")


class Snapshot:
    def __init__(self, backend: Backend, manifest: Manifest) -> None:
        self.backend = backend
        self.manifest = manifest
        self._tables: dict[str, pa.Table] = {}
        self._open_parts: dict[str, Part] = {}

    @classmethod
    def open(cls, backend: Backend, version: int | None = None) -> Self:
        """A version that exists: the newest unless one is given."""
        versions = list_versions(backend)
        if not versions:
            raise StoreError(
                f"There is no store at {backend.location}. Check the path, or make one with "
                "`rollstore ingest SOURCE --into STORE`."
            )
        if version is not None and version not in versions:
            raise UsageError(
                f"The store at {backend.location} has no version {version!r}. "
                f"Choose a whole number from {versions[0]} to {versions[-1]}."
            )
        return cls(backend, read_manifest(backend, int(version or versions[-1])))

    @classmethod
    def head(cls, backend: Backend, of_buffer: bool = False) -> Self:
        """What a writer builds on: the newest version, or an empty version 0."""
        if versions := list_versions(backend):
            manifest = read_manifest(backend, versions[-1])
            if unknown := [*manifest.unknown, *(manifest.catalog.keys() - {*TABLES, BUFFER})]:
                raise StoreError(
                    f"The store at {backend.location} has {listing(unknown)} from a newer "
                    "rollstore, which writing with this one would lose. Upgrade rollstore."
                )
            if of_buffer != (BUFFER in manifest.catalog):
                holds = "episodes of its own" if of_buffer else "a replay buffer's checkpoints"
                raise StoreError(
                    f"The store at {backend.location} holds {holds}, and a checkpoint replaces all "
                    "that a store has. Choose another folder."
                )
            return cls(backend, manifest)
        ours = (*FOLDERS, "lost+found")
        if others := [n for n in backend.names("") if n not in ours and not n.startswith(".")]:
            raise StoreError(
                f"{backend.location} is not a store, and holds other files "
                f"({listing(sorted(others), 3)}). Choose a new or an empty folder."
            )
        return cls(backend, Manifest())

    def table(self, name: str) -> pa.Table:
        if name not in self._tables:
            files = self.manifest.catalog.get(name, [])
            self._tables[name] = read_table(self.backend, name, files)
        return self._tables[name]

    @cached_property
    def parts(self) -> dict[str, PartInfo]:
        return parts_from_table(self.table("parts"))

    @cached_property
    def _digests(self) -> DigestIndex:
        return DigestIndex(self.table("episodes")["digest"])

    def with_digests(self, digests: Sequence[bytes], *columns: str) -> list[tuple[Any, ...]]:
        """Some columns of each episode that has one of these digests, in id order."""
        rows, table = self._digests.rows(digests), self.table("episodes")
        values = (table[name].take(rows).to_pylist() for name in columns)
        return list(zip(*values, strict=True)) if len(rows) else []

    def part(self, name: str) -> Part:
        if name not in self._open_parts:
            self._open_parts[name] = Part(self.backend, self.parts[name])
        return self._open_parts[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.backend, self.manifest)
