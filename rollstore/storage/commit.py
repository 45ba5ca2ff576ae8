"""Committing a change as the next version."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from rollstore.episode import Schema
from rollstore.storage.backends.checksums import check_size
from rollstore.storage.catalog.tables import BUFFER, TABLES, Edit, parts_from_table, revise_table
from rollstore.storage.manifest import Manifest, new_id, publish
from rollstore.storage.parts.part import part_key
from rollstore.storage.snapshot import Snapshot


@dataclass(frozen=True)
class Change:
    """What the next version does to each catalog table. Its parts are already flushed."""

    operation: str
    schema: Schema
    recipe: Mapping[str, Any]
    next_episode_id: int
    append: Mapping[str, pa.Table] = field(default_factory=dict)
    edit: Mapping[str, Edit] = field(default_factory=dict)
    buffer: pa.Table | None = None
    commit_id: str = field(default_factory=new_id)

    @classmethod
    def of(cls, head: Snapshot, operation: str, **tables: Any) -> "Change":
        """One that adds no episode, and leaves the schema and the recipe alone."""
        manifest = head.manifest
        return cls(operation, manifest.schema, manifest.recipe, manifest.next_episode_id, **tables)


def try_commit(head: Snapshot, change: Change) -> Manifest | None:
    """Publish the version after `head`.

    Returns None if another writer did so first. The change then has to be worked out again,
    because the new head may hold the same episodes or have another schema.
    """
    backend, before = head.backend, head.manifest.catalog
    for part in parts_from_table(
        change.append.get("parts", TABLES["parts"].empty_table())
    ).values():
        key = f"{part_key(part.name)}/zarr.json"  # It is written last, so it stands for the part.
        check_size(backend, key, backend.size(key), part.inventory)
    catalog = {
        table: revise_table(
            backend,
            table,
            before.get(table, []),
            change.edit.get(table),
            change.append.get(table, schema.empty_table()),
        )
        for table, schema in TABLES.items()
    }
    if change.buffer is not None:
        catalog[BUFFER] = revise_table(backend, BUFFER, [], None, change.buffer)
    new = (f for t, files in catalog.items() for f in files if f not in before.get(t, []))
    written = [key for file in new for key in file.objects]
    backend.flush(written)
    manifest = Manifest(
        version=head.manifest.version + 1,
        store_id=head.manifest.store_id,
        commit_id=change.commit_id,
        operation=change.operation,
        next_episode_id=change.next_episode_id,
        schema=change.schema,
        recipe=change.recipe,
        catalog=catalog,
    )
    if publish(backend, manifest):
        return manifest
    for key in written:
        backend.discard(key)
    return None
