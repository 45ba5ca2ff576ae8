"""Listing, comparing and tagging a store's versions, and rolling back to one."""

import json
from collections.abc import Iterable
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from rollstore.arguments import whole_number
from rollstore.episode import Bools
from rollstore.errors import StoreError, UsageError, listing
from rollstore.storage.backends import Location, open_backend
from rollstore.storage.catalog.ledger import Ledger
from rollstore.storage.catalog.row_edits import column_or_nulls, differs
from rollstore.storage.catalog.tables import META
from rollstore.storage.commit import Change, commit
from rollstore.storage.manifest import list_versions, read_manifest
from rollstore.storage.retention.kept_versions import read_expired, read_tags, tag_key
from rollstore.storage.selection import Selection
from rollstore.storage.snapshot import Snapshot, require_known, writer_lease


class Commit(TypedDict):
    """The result of a command that commits a version if one is needed."""

    version: int  # The newest.
    committed: bool  # False if the store was already as asked.


class Tag(TypedDict):
    tag: str
    version: int


class Version(TypedDict):
    version: int
    created: str
    operation: str  # For people.
    stored_episodes: int  # Including those that are excluded.
    tags: list[str]
    expired: bool


class Difference(TypedDict):
    """What changed between two versions. Episodes are given by id, and sources by path."""

    old: int
    new: int
    added: list[int]
    removed: list[int]
    excluded: list[int]
    restored: list[int]
    resplit: list[int]
    labelled: list[int]  # Those whose labels differ.
    derived: list[int]  # Those that have had other derivations.
    updated: list[int]  # Those whose fields, ending or other values a log or a recipe has changed.
    sources: list[str]  # Those whose state in the ledger differs.
    recipe_changed: bool


def versions(store: Location, *, last: int | None = None) -> list[Version]:
    """Every version, or the last few, oldest first."""
    backend = Snapshot.open(open_backend(store)).backend
    tags = read_tags(backend)
    expired, _ = read_expired(backend)
    numbers = list_versions(backend)
    if last is not None:
        numbers = numbers[-whole_number("last", last, 1) :]

    def describe(number: int) -> Version:
        manifest = read_manifest(backend, number)
        return Version(
            version=number,
            created=manifest.created,
            operation=manifest.operation,
            stored_episodes=sum(file.rows for file in manifest.catalog["episodes"]),
            tags=[name for name, tagged in tags.items() if tagged == number],
            expired=number in expired and number not in tags.values(),
        )

    return [describe(number) for number in numbers]


def diff(store: Location, old: int | str, new: int | str | None = None) -> Difference:
    """What changed from one version or tag to another. `new` is the newest unless given."""
    before, after = (Snapshot.open(open_backend(store), version) for version in (old, new))
    was, now = Selection(before), Selection(after)
    common, was_rows, now_rows = np.intersect1d(
        was.ids, now.ids, assume_unique=True, return_indices=True
    )
    was_excluded = was.column("excluded").is_valid().to_numpy()[was_rows]
    now_excluded = now.column("excluded").is_valid().to_numpy()[now_rows]
    was_split = was.column("split").to_numpy()[was_rows]
    now_split = now.column("split").to_numpy()[now_rows]
    old_rows, new_rows = (
        before.table("episodes").take(was_rows),
        after.table("episodes").take(now_rows),
    )
    labelled = differs(old_rows["labels"], new_rows["labels"])
    derived = _derived_otherwise(was.narrow(was_rows), now.narrow(now_rows))
    meta = {
        name for name in (*old_rows.column_names, *new_rows.column_names) if name.startswith(META)
    }
    updated = _differ_in(old_rows, new_rows, meta) & ~labelled & ~derived
    updated |= _differ_in(old_rows, new_rows, ["digest", "ending"])
    changed_sources = _source_states(before) ^ _source_states(after)
    return Difference(
        old=before.manifest.version,
        new=after.manifest.version,
        added=np.setdiff1d(now.ids, common).tolist(),
        removed=np.setdiff1d(was.ids, common).tolist(),
        excluded=common[now_excluded & ~was_excluded].tolist(),
        restored=common[was_excluded & ~now_excluded].tolist(),
        resplit=common[was_split != now_split].tolist(),
        labelled=common[labelled].tolist(),
        derived=common[derived].tolist(),
        updated=common[updated].tolist(),
        sources=sorted({state.path for state in changed_sources}),
        recipe_changed=before.manifest.recipe != after.manifest.recipe,
    )


def rollback(store: Location, version: int | str) -> Commit:
    """Commit a new version that is just like an earlier one.

    The ledger goes back too, so the next ingestion reads again the logs that have come since.
    """
    target = Snapshot.open(open_backend(store), version)
    wanted = target.manifest

    def change_of(head: Snapshot) -> Change | None:
        if (head.manifest.catalog, head.manifest.recipe) == (wanted.catalog, wanted.recipe):
            return None
        require_known(target.backend, wanted)
        return Change(
            operation=f"rollback to {wanted.version}",
            schema=wanted.schema,
            recipe=wanted.recipe,
            next_episode_id=head.manifest.next_episode_id,
            catalog=wanted.catalog,
            derivations=wanted.derivations,
            cameras=wanted.cameras,
        )

    with target.lease(), writer_lease(target.backend):
        outcome = commit(Snapshot.head(target.backend), change_of)
    return Commit(version=outcome.version, committed=outcome.committed)


def tag(store: Location, name: str, version: int | str | None = None) -> Tag:
    """Name a version, by default the newest, so that `gc` keeps it."""
    key, snapshot = tag_key(name), Snapshot.open(open_backend(store), version)
    backend, number = snapshot.backend, snapshot.manifest.version
    with snapshot.lease():
        backend.publish(key, json.dumps(number).encode())
    if (known := read_tags(backend).get(name)) != number:
        raise StoreError(f"The tag '{name}' names version {known}. Remove it first.")
    return Tag(tag=name, version=number)


def untag(store: Location, name: str) -> Tag:
    """Remove a tag, and give the version that it named."""
    key, backend = tag_key(name), Snapshot.open(open_backend(store)).backend
    if name not in (tags := read_tags(backend)):
        raise UsageError(f"There is no tag '{name}'. The tags are {listing(tags)}.")
    backend.remove(key)
    return Tag(tag=name, version=tags[name])


def _differ_in(old: pa.Table, new: pa.Table, columns: Iterable[str]) -> Bools:
    changed = np.zeros(len(old), bool)
    for name in columns:
        changed |= differs(column_or_nulls(old, name), column_or_nulls(new, name))
    return changed


def _derived_otherwise(was: Selection, now: Selection) -> Bools:
    """Which of the same episodes differ in their derivations, between two versions."""
    old, new = (each.column("derived").fill_null("{}").to_numpy() for each in (was, now))
    differs: Bools = old != new
    old_ids = {each.name: each.id for each in was.snapshot.manifest.derivations}
    for each in now.snapshot.manifest.derivations:
        if old_ids.get(each.name, each.id) != each.id:  # The name was used again after a rollback.
            differs |= now.derived[each.name]
    return differs


class _ComparedState(NamedTuple):
    """The part of a source's state in the ledger that `diff` compares."""

    path: str
    digest: str | None
    status: str
    recipe: str


def _source_states(snapshot: Snapshot) -> set[_ComparedState]:
    states = Ledger(snapshot.table("sources")).latest.values()
    return {_ComparedState(each.path, each.digest, each.status, each.recipe) for each in states}
