"""Versions: listing and comparing them, keeping one, and going back to one."""

import json
from typing import TypedDict

import numpy as np

from rollstore.arguments import whole_number
from rollstore.errors import StoreError, UsageError, listing
from rollstore.storage.backends import Location, open_backend
from rollstore.storage.catalog.ledger import Ledger, SourceState
from rollstore.storage.commit import Change, commit
from rollstore.storage.manifest import list_versions, read_manifest
from rollstore.storage.retention.kept_versions import read_expired, read_tags, tag_key
from rollstore.storage.selection import Selection
from rollstore.storage.snapshot import Snapshot, require_known, writer_lease


class Commit(TypedDict):
    version: int  # The newest.
    committed: bool  # False if that was as asked already.


class Tag(TypedDict):
    tag: str
    version: int


class Version(TypedDict):
    version: int
    created: str
    operation: str  # For people.
    stored_episodes: int  # With those that are excluded.
    tags: list[str]
    expired: bool


class Difference(TypedDict):
    """Episodes by id, and sources by path."""

    old: int
    new: int
    added: list[int]
    removed: list[int]
    excluded: list[int]
    restored: list[int]
    resplit: list[int]
    sources: list[str]  # Those whose state in the ledger differs.
    recipe_changed: bool


def versions(store: Location, *, last: int | None = None) -> list[Version]:
    """Every version, or the last few, oldest first."""
    backend = Snapshot.open(open_backend(store)).backend
    tags, expired = read_tags(backend), read_expired(backend)[0]
    numbers = list_versions(backend)
    return [
        Version(
            version=number,
            created=manifest.created,
            operation=manifest.operation,
            stored_episodes=sum(file.rows for file in manifest.catalog["episodes"]),
            tags=[name for name, tagged in tags.items() if tagged == number],
            expired=number in expired and number not in tags.values(),
        )
        for number in (numbers if last is None else numbers[-whole_number("last", last, 1) :])
        for manifest in [read_manifest(backend, number)]
    ]


def diff(store: Location, old: int | str, new: int | str | None = None) -> Difference:
    """What changed from one version or tag to another. `new` is the newest unless given."""
    before, after = (Snapshot.open(open_backend(store), version) for version in (old, new))
    was, now = Selection(before), Selection(after)
    common, i, j = np.intersect1d(was.ids, now.ids, assume_unique=True, return_indices=True)
    was_out, now_out = (s.column("excluded").is_valid().to_numpy() for s in (was, now))
    was_split, now_split = (s.column("split").to_numpy() for s in (was, now))
    states = [
        set(map(_outline, Ledger(s.table("sources")).latest.values())) for s in (before, after)
    ]
    return Difference(
        old=before.manifest.version,
        new=after.manifest.version,
        added=np.setdiff1d(now.ids, common).tolist(),
        removed=np.setdiff1d(was.ids, common).tolist(),
        excluded=common[now_out[j] & ~was_out[i]].tolist(),
        restored=common[was_out[i] & ~now_out[j]].tolist(),
        resplit=common[was_split[i] != now_split[j]].tolist(),
        sources=sorted({path for path, *_ in states[0] ^ states[1]}),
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
    """Remove a tag, and give what it was."""
    key, backend = tag_key(name), Snapshot.open(open_backend(store)).backend
    if name not in (tags := read_tags(backend)):
        raise UsageError(f"There is no tag '{name}'. The tags are {listing(tags)}.")
    backend.remove(key)
    return Tag(tag=name, version=tags[name])


def _outline(state: SourceState) -> tuple[str, str | None, str, str]:
    return state.path, state.digest, state.status, state.recipe
