"""Committing a change as the next version. Every writer goes through `commit`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from rollstore.episode import Schema
from rollstore.errors import StoreError, TransientError
from rollstore.storage.backends.checksums import check_size
from rollstore.storage.catalog.tables import (
    BUFFER,
    TABLES,
    Edit,
    parts_to_table,
    revise_table,
    without,
)
from rollstore.storage.manifest import (
    CatalogFile,
    Derivation,
    Manifest,
    list_versions,
    new_id,
    publish,
    read_manifest,
)
from rollstore.storage.parts.part import PartInfo, part_key
from rollstore.storage.snapshot import Snapshot

Catalog = Mapping[str, list[CatalogFile]]


@dataclass(frozen=True)
class Change:
    """What the next version does to each table of the catalog.

    The table of parts follows from that of episodes: it lists those that some episode uses,
    and those under them.
    """

    operation: str
    schema: Schema
    recipe: Mapping[str, Any]
    next_episode_id: int
    append: Mapping[str, pa.Table] = field(default_factory=dict)
    edit: Mapping[str, Edit] = field(default_factory=dict)
    parts: Iterable[PartInfo] = ()  # Durable already, and perhaps not listed yet.
    catalog: Catalog | None = None  # The catalog to start from, if not the newest version's.
    derivations: tuple[Derivation, ...] | None = None  # None keeps the newest version's.
    cameras: bool | None = None  # Whether `catalog` has had cameras, if that is given.
    commit_id: str = field(default_factory=new_id)

    @classmethod
    def of(cls, head: Snapshot, operation: str, **tables: Any) -> "Change":
        """A change that adds no episode, and leaves the schema and the recipe alone."""
        manifest = head.manifest
        return cls(operation, manifest.schema, manifest.recipe, manifest.next_episode_id, **tables)


class Outcome(NamedTuple):
    """The newest version before a commit and after it: the same, if nothing was committed."""

    before: Snapshot
    after: Snapshot

    @property
    def version(self) -> int:
        return self.after.manifest.version

    @property
    def committed(self) -> bool:
        return self.after is not self.before

    @property
    def warnings(self) -> list[str]:
        """What to tell the user if the commit has put a store beyond older releases."""
        before, after = self.before.manifest, self.after.manifest
        if not before.version or after.format_version <= before.format_version:
            return []
        cause = "Cameras" if after.cameras else "Derived fields"
        return [
            f"{cause} have raised the store to format {after.format_version}. rollstore 0.1.0 can "
            f"open only its versions up to {before.version}, so upgrade all that use it."
        ]


def commit(
    base: Snapshot,
    change_of: Callable[[Snapshot], Change | None],
    written: Iterable[PartInfo] = (),
) -> Outcome:
    """Publish the change that `change_of` gives for the newest version. None commits nothing.

    If another writer publishes first, `change_of` is called again with that writer's version, which
    may hold the same episodes or have another schema. A race is only lost to another commit, so
    some writer always makes progress. The caller has held a lease since it opened `base`.

    Any of the `written` parts that end up unused are removed. They are kept after a transient
    error, and after an error in publishing, when the version may yet appear.
    """
    head = after = base
    while True:
        try:
            change = change_of(head)
        except TransientError:
            raise
        except BaseException:
            discard_unlisted(base, written)
            raise
        if change is None:
            break
        if (manifest := _try_publish(head, change)) is not None:
            after = Snapshot(head.backend, manifest)
            break
        head = after = Snapshot.head(head.backend, head.is_checkpoint or BUFFER in change.append)
    discard_unlisted(base, written)
    return Outcome(head, after)


def discard_unlisted(base: Snapshot, written: Iterable[PartInfo]) -> None:
    """Remove the written parts that no version after `base` lists. If in doubt, keep them."""
    backend, unused = base.backend, {part.name for part in written}
    if not unused:
        return
    with suppress(StoreError):
        for version in list_versions(backend):
            if version > base.manifest.version:
                unused -= Snapshot(backend, read_manifest(backend, version)).parts.keys()
        for name in unused:
            backend.discard(part_key(name))


def _try_publish(head: Snapshot, change: Change) -> Manifest | None:
    """Write the catalog and publish the next version. None if another writer took its number."""
    backend = head.backend
    before = head.manifest.catalog if change.catalog is None else change.catalog
    catalog, new_parts = _next_catalog(head, before, change)
    written = [
        key
        for table, files in catalog.items()
        for file in files
        if file not in before.get(table, [])
        for key in file.objects
    ]
    backend.flush(written)
    derivations = head.manifest.derivations if change.derivations is None else change.derivations
    had_cameras = head.manifest.cameras if change.cameras is None else change.cameras
    manifest = Manifest(
        version=head.manifest.version + 1,
        store_id=head.manifest.store_id,
        commit_id=change.commit_id,
        operation=change.operation,
        next_episode_id=change.next_episode_id,
        schema=change.schema,
        recipe=change.recipe,
        catalog=catalog,
        derivations=derivations,
        cameras=had_cameras or any(part.signature.cameras for part in new_parts),
    )
    if publish(backend, manifest):
        return manifest
    for key in written:
        backend.discard(key)
    return None


def _next_catalog(
    head: Snapshot, before: Catalog, change: Change
) -> tuple[Catalog, list[PartInfo]]:
    """Write the catalog files that change, and give the next version's catalog and new parts.

    An append reads nothing that grows with the store.
    """
    append, edit = dict(change.append), dict(change.edit)
    used = _parts_of(append.get("episodes", TABLES["episodes"].empty_table()))

    def edit_episodes(episodes: pa.Table) -> pa.Table:
        edited = change.edit["episodes"](episodes)
        used.update(_parts_of(edited))
        return edited

    def revised(table: str) -> list[CatalogFile]:
        files = before.get(table, [])
        return revise_table(head.backend, table, files, edit.get(table), append.get(table))

    if "episodes" in edit:
        edit["episodes"] = edit_episodes
        edit["parts"] = lambda parts: without(parts, "name", set(parts["name"].to_pylist()) - used)
    others = [table for table in {**TABLES, **before, **append} if table != "parts"]
    catalog = {table: revised(table) for table in others}
    offered = list(change.parts)
    # Listed parts matter only after an edit, which drops those that are not in `used`.
    listed = head.parts.values() if "episodes" in edit else ()
    used.update(_parts_under(used, [*listed, *offered]))
    new = [part for part in offered if part.name in used]
    _require_parts_exist(head, new)
    append["parts"] = parts_to_table(new)
    return {**catalog, "parts": revised("parts")}, new


def _parts_of(episodes: pa.Table) -> set[str]:
    return set(episodes["part"].unique().to_pylist())


def _parts_under(names: set[str], parts: Iterable[PartInfo]) -> set[str]:
    bases = {part.name: part.base for part in parts if part.base}
    under: set[str] = set()
    while names := {bases[name] for name in names & bases.keys()}:
        under |= names
    return under


def _require_parts_exist(head: Snapshot, parts: Sequence[PartInfo]) -> None:
    for part in parts:
        key = f"{part_key(part.name)}/zarr.json"  # It is written last, so it stands for the part.
        check_size(head.backend, key, head.backend.size(key), part.inventory)
