"""Merging small parts, and rewriting those that are mostly unused. No episode changes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.episode import Episodes, groups_of, step_bytes
from rollstore.progress import meter, metering
from rollstore.storage.backends import Location, open_backend
from rollstore.storage.catalog.tables import parts_to_table, with_column, without
from rollstore.storage.commit import Change, try_commit
from rollstore.storage.parts.part import Part, PartInfo, Place, part_key
from rollstore.storage.parts.writer import PART_BYTES, PartWriter
from rollstore.storage.snapshot import Snapshot, writer_lease
from rollstore.units import counted

# Before compression. A merged part is merged again until it has this size, and then left alone.
SMALL_BYTES = 64 << 20
_BLOCK_BYTES = 16 << 20

Moves = dict[Place, Place]


class Compaction(TypedDict):
    version: int
    committed: bool
    parts_before: int
    parts_after: int


def compact(store: Location) -> Compaction:
    """Commit a version with the same episodes and ids in fewer parts. `gc` then frees the old."""
    backend = Snapshot.open(open_backend(store)).backend
    moves: Moves = {}
    written: list[PartInfo] = []
    with writer_lease(backend), metering(lines=False):
        head = Snapshot.head(backend)
        groups = list(_worth_rewriting(head))
        meter().begin("Compacting", sum(len(places) for group in groups for places in group))
        for group in groups:
            written += _rewrite(head, group, moves)
        while change := _moved(head, moves, written):
            if manifest := try_commit(head, change):
                break
            head = Snapshot.head(backend)
        after = Snapshot(backend, manifest) if change and manifest else head
        for part in written:
            if part.name not in after.parts:  # Its episodes went while it was being written.
                backend.discard(part_key(part.name))
        return Compaction(
            version=after.manifest.version,
            committed=after is not head,
            parts_before=len(head.parts),
            parts_after=len(after.parts),
        )


def describe_compaction(outcome: Compaction) -> str:
    if not outcome["committed"]:
        return f"Nothing to merge. The store stays at version {outcome['version']}."
    return (
        f"Committed version {outcome['version']}, with {counted(outcome['parts_after'], 'part')} "
        f"in place of {outcome['parts_before']:,}."
    )


def _places(table: pa.Table) -> list[Place]:
    return list(map(Place, *(table[name].to_pylist() for name in Place._fields)))


def _worth_rewriting(head: Snapshot) -> Iterator[list[list[Place]]]:
    """For each signature, the places in use of each part that is to go. Copies share a place."""
    used: dict[str, dict[Place, None]] = defaultdict(dict)
    for place in _places(head.table("episodes")):
        used[place.part][place] = None
    chosen, wasteful = defaultdict(list), set()
    for name, places in used.items():
        part = head.parts[name]
        if sparse := 2 * sum(place.length for place in places) < part.rows:
            wasteful.add(part.signature.text)
        if sparse or part.rows * step_bytes(part.signature.fields) < SMALL_BYTES:
            chosen[part.signature.text].append(sorted(places))
    return (group for text, group in chosen.items() if len(group) > 1 or text in wasteful)


def _rewrite(head: Snapshot, group: list[list[Place]], moves: Moves) -> list[PartInfo]:
    parts, writer = [], None
    for places in group:
        for block, episodes in _blocks(Part(head.backend, head.parts[places[0].part]), places):
            writer = writer or PartWriter(head.backend, episodes.signature)
            moves.update(zip(block, writer.append(episodes), strict=True))
            meter().advance(len(block))
            if writer.raw_bytes >= PART_BYTES:
                parts.append(writer.close())
                writer = None
    return parts + ([writer.close()] if writer else [])


def _blocks(part: Part, places: list[Place]) -> Iterator[tuple[list[Place], Episodes]]:
    positions, lengths = np.array([(place.position, place.length) for place in places]).T
    gaps = np.flatnonzero(np.diff(positions) != 1) + 1
    for run in np.split(np.arange(len(places)), gaps):
        for group in groups_of(lengths[run] * step_bytes(part.info.signature.fields), _BLOCK_BYTES):
            block = [places[i] for i in run[group]]
            yield block, part.episodes(block[0].position, block[0].offset, lengths[run[group]])


def _moved(head: Snapshot, moves: Moves, written: list[PartInfo]) -> Change | None:
    """This holds for any head, so a lost race costs no rewriting."""
    old = pa.array({place.part for place in moves}, pa.string())

    def edit(table: pa.Table) -> pa.Table:
        if not pc.any(pc.is_in(table["part"], old)).as_py():
            return table
        columns = zip(*(moves.get(place, place) for place in _places(table)), strict=True)
        for name, column in zip(Place._fields, columns, strict=True):
            table = with_column(table, name, pa.array(column))
        return table

    used = set(edit(head.table("episodes"))["part"].unique().to_pylist())
    if not (new := [part for part in written if part.name in used]):
        return None
    unused = head.parts.keys() - used
    return Change.of(
        head,
        "compact",
        append={"parts": parts_to_table(new)},
        edit={"episodes": edit, "parts": lambda table: without(table, "name", unused)},
    )
