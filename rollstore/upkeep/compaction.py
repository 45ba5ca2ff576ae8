"""Merging small parts, and rewriting those that are mostly unused. No episode changes."""

from collections import defaultdict
from functools import partial
from typing import TypedDict

from rollstore.episode import step_bytes
from rollstore.progress import meter, metering
from rollstore.storage.backends import Location, open_backend
from rollstore.storage.catalog.tables import (
    places_of,
)
from rollstore.storage.commit import commit
from rollstore.storage.parts.blocks import layered_blocks
from rollstore.storage.parts.part import Part, PartInfo, Place
from rollstore.storage.parts.writer import EpisodeWriter
from rollstore.storage.snapshot import Snapshot, writer_lease
from rollstore.units import counted
from rollstore.upkeep.relocation import Moves, relocation

# Before compression. A merged part is merged again until it has this size, and then left alone.
SMALL_BYTES = 64 << 20
_LEAST_IN_USE = 0.5  # A part with a smaller share of its rows in use is rewritten.


class Compaction(TypedDict):
    """The result of `compact`."""

    version: int
    committed: bool
    parts_before: int
    parts_after: int


def compact(store: Location) -> Compaction:
    """Commit a version with the same episodes and ids in fewer parts. `gc` then frees the old."""
    opened = Snapshot.open(open_backend(store))
    with writer_lease(opened.backend, opened.is_checkpoint), metering(lines=False):
        base = Snapshot.head(opened.backend, opened.is_checkpoint)
        moves, written = _rewrite(base, _worth_rewriting(base))
        outcome = commit(base, partial(relocation, "compact", moves, written, {}), written)
        return Compaction(
            version=outcome.version,
            committed=outcome.committed,
            parts_before=len(outcome.before.parts),
            parts_after=len(outcome.after.parts),
        )


def describe_compaction(outcome: Compaction) -> str:
    if not outcome["committed"]:
        return f"Nothing to merge. The store stays at version {outcome['version']}."
    return (
        f"Committed version {outcome['version']}, with {counted(outcome['parts_after'], 'part')} "
        f"in place of {outcome['parts_before']:,}."
    )


def _worth_rewriting(head: Snapshot) -> list[list[Place]]:
    """Choose the parts to rewrite, and give for each the places that are in use.

    A small part is chosen only if another with the same signature and layers is, so that there is
    something to merge it with. Copies of an episode share a place.
    """
    used: dict[str, set[Place]] = defaultdict(set)
    for place in places_of(head.table("episodes")):
        used[place.part].add(place)
    chosen, wasteful = defaultdict(list), set()  # By kind.
    for name, places in used.items():
        part = head.parts[name]
        kind = tuple((p.info.derivation, p.info.signature.text) for p in head.part(name).stack)
        sparse = sum(place.length for place in places) < _LEAST_IN_USE * part.rows
        if sparse:
            wasteful.add(kind)
        if sparse or _size(head.part(name)) < SMALL_BYTES:
            chosen[kind].append(sorted(places))
    groups = (group for kind, group in chosen.items() if len(group) > 1 or kind in wasteful)
    return [places for group in groups for places in group]


def _size(part: Part) -> int:
    """Before compression, except that a camera counts as its stored bytes and not as its pixels."""
    signature = part.info.signature
    plain = {name: f for name, f in signature.fields.items() if name not in signature.cameras}
    encoded = part.logged.info.stored_bytes if signature.cameras else 0
    return part.info.rows * step_bytes(plain) + encoded


def _rewrite(head: Snapshot, chosen: list[list[Place]]) -> tuple[Moves, list[PartInfo]]:
    """Copy the episodes into new parts. Gives each old place's new one, and those parts."""
    moves: Moves = {}
    meter().begin("Compacting", sum(map(len, chosen)))
    with EpisodeWriter(head.backend) as writer:
        for places in chosen:
            for which, logged, layers in layered_blocks(head.part, places):
                moves.update(zip(places[which], writer.append(logged, layers), strict=True))
                meter().advance(len(logged))
    return moves, writer.parts
