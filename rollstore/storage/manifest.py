"""Versions: numbered, immutable manifests. Publishing one is the commit."""

import json
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, NamedTuple

import xxhash

from rollstore.episode import Field, Schema, schema_from_json, schema_to_json
from rollstore.errors import DamagedStoreError, StoreError
from rollstore.storage.backends.base import Backend
from rollstore.storage.backends.checksums import Seal

FORMAT_VERSION = 2  # The highest that this release reads.
_INDEX_BYTES_PER_ROW = 4  # An index holds a 32-bit prefix of each episode's digest.


class CatalogFile(NamedTuple):
    """One Parquet file of a catalog table, as a manifest lists it."""

    path: str
    rows: int
    size: int
    checksum: str
    index_checksum: str | None = None  # The checksum of its index of digests, if it has one.

    @property
    def index_path(self) -> str:
        return self.path.removesuffix(".parquet") + ".digests"

    @property
    def take_index_path(self) -> str:
        return self.path.removesuffix(".parquet") + ".takes"

    @property
    def objects(self) -> dict[str, Seal]:
        """The file, and its index if it has one, by their keys in the store."""
        objects = {self.path: Seal(self.size, self.checksum)}
        if self.index_checksum:
            objects[self.index_path] = Seal(_INDEX_BYTES_PER_ROW * self.rows, self.index_checksum)
        return objects


class Derivation(NamedTuple):
    """A function that `upkeep.derive` has run on a store. Nothing here says how to import it."""

    name: str
    id: str  # Random. It tells apart two that had one name, before and after a rollback.
    fields: Schema  # The per-step fields that it gives.


def new_id() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True)
class Manifest:
    """One version of a store: its schema, its recipe and the files of its catalog.

    The defaults describe version 0: a store before its first commit.
    """

    version: int = 0
    store_id: str = field(default_factory=new_id)
    commit_id: str = field(default_factory=new_id)
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    operation: str = "ingest"
    next_episode_id: int = 0
    schema: Schema = field(default_factory=dict)
    recipe: Mapping[str, Any] = field(default_factory=dict)
    catalog: Mapping[str, list[CatalogFile]] = field(default_factory=dict)
    derivations: tuple[Derivation, ...] = ()  # Oldest first. Empty until one gives a field.
    cameras: bool = False  # Whether this version or one before it has had encoded frames.
    unknown: tuple[str, ...] = ()  # Keys from a later release, which readers ignore.

    @property
    def format_version(self) -> int:
        """The lowest that can describe this version, so that older releases read all they can."""
        return 2 if self.derivations or self.cameras else 1


_KEYS = [key.name for key in fields(Manifest) if key.name != "unknown"]


def manifest_key(version: int) -> str:
    return f"versions/{version:08d}.json"


def list_versions(backend: Backend) -> list[int]:
    """Every commit and refresh asks this, so one search goes through all the names."""
    names = "/".join(["", *backend.names("versions"), ""])
    return sorted(map(int, re.findall(r"/([0-9]{8})\.json(?=/)", names)))


def read_manifest(backend: Backend, version: int) -> Manifest:
    key = manifest_key(version)
    try:
        document = json.loads(backend.read(key))
        newer = document["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise DamagedStoreError(backend.location, key, "is not a manifest") from None
    if newer:
        raise StoreError(
            f"The store at {backend.location} has format version {document['format_version']}, "
            f"and this rollstore reads up to format version {FORMAT_VERSION}. Upgrade rollstore."
        )
    if document.pop("checksum", None) != _checksum(document):
        raise DamagedStoreError(backend.location, key, "fails its checksum")
    if document["version"] != version:
        raise DamagedStoreError(backend.location, key, f"holds version {document['version']}")
    return Manifest(
        version=version,
        store_id=document["store_id"],
        commit_id=document["commit_id"],
        created=document["created"],
        operation=document["operation"],
        next_episode_id=document["next_episode_id"],
        schema=schema_from_json(document["schema"]),
        recipe=document["recipe"],
        derivations=tuple(
            Derivation(entry["name"], entry["id"], schema_from_json(entry["fields"]))
            for entry in document.get("derivations", [])
        ),
        cameras=document.get("cameras", False),
        unknown=tuple(sorted(_unknown_keys(document))),
        catalog={
            table: [_catalog_file(entry) for entry in files]
            for table, files in document["catalog"].items()
        },
    )


def is_in_history(backend: Backend, version: int, commit_id: str) -> bool:
    """Whether a store has this commit. Its copies share its id, but not their later commits."""
    has_number = version in list_versions(backend)
    return has_number and read_manifest(backend, version).commit_id == commit_id


def publish(backend: Backend, manifest: Manifest) -> bool:
    """Make a manifest the next version. Returns False if another writer took the number."""
    document = {
        "format_version": manifest.format_version,
        **{key: getattr(manifest, key) for key in _KEYS},
        "schema": schema_to_json(manifest.schema),
        "catalog": {
            table: [file._asdict() for file in files] for table, files in manifest.catalog.items()
        },
        "derivations": [
            {**each._asdict(), "fields": schema_to_json(each.fields)}
            for each in manifest.derivations
        ],
    }
    for key in ("derivations", "cameras"):  # Format 1 has no such keys.
        if not document[key]:
            del document[key]
    document["checksum"] = _checksum(document)
    if backend.publish(manifest_key(manifest.version), json.dumps(document, indent=1).encode()):
        return True
    # Over a network, a request that succeeded can be repeated and then lose to itself.
    return read_manifest(backend, manifest.version).commit_id == manifest.commit_id


def _catalog_file(entry: Mapping[str, Any]) -> CatalogFile:
    return CatalogFile(**{key: entry[key] for key in CatalogFile._fields if key in entry})


def _unknown_keys(document: Mapping[str, Any]) -> set[str]:
    """The keys, at any level of a manifest, that this release would not write again."""
    unknown = document.keys() - {"format_version", *_KEYS}
    for files in document["catalog"].values():
        for entry in files:
            unknown |= {f"catalog.{key}" for key in entry if key not in CatalogFile._fields}
    for entry in document["schema"].values():
        unknown |= {f"schema.{key}" for key in entry if key not in Field._fields}
    for entry in document.get("derivations", []):
        unknown |= {f"derivations.{key}" for key in entry if key not in Derivation._fields}
    return unknown


def _checksum(document: Mapping[str, Any]) -> str:
    canonical = json.dumps(document, sort_keys=True, separators=(",", ":"))
    return xxhash.xxh3_128_hexdigest(canonical.encode())
