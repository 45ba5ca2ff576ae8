"""Committing a writer's episodes. Without a cap, that reads nothing that grows with the store."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.collecting.checking import Admitted
from rollstore.episode import Edge, Ints, Schema, schema_difference
from rollstore.errors import StoreError
from rollstore.recipe import Recipe
from rollstore.storage.backends.base import Backend
from rollstore.storage.catalog.meta_columns import concat, meta_column
from rollstore.storage.catalog.row_edits import updated
from rollstore.storage.catalog.splits import label_splits
from rollstore.storage.catalog.tables import META, TABLES, WRITER, Edit, with_column, without
from rollstore.storage.commit import Change
from rollstore.storage.parts.part import PartInfo
from rollstore.storage.parts.writer import EpisodeWriter
from rollstore.storage.recordings.lookup import related_rows
from rollstore.storage.recordings.retiring import as_retired
from rollstore.storage.recordings.upgrade import take_columns
from rollstore.storage.snapshot import Snapshot

_OF_RECORDING = ("recording", "split_key", "split", "excluded")


class Cap(NamedTuple):
    steps: int | None
    episodes: int | None

    def first_kept(self, lengths: np.ndarray) -> int:
        """How many of the oldest of these episodes have to go."""
        kept = len(lengths) if self.episodes is None else min(self.episodes, len(lengths))
        if self.steps is not None:
            kept = min(kept, int(np.cumsum(lengths[::-1]).searchsorted(self.steps, "right")))
        return len(lengths) - kept


class Staged(NamedTuple):
    """Episodes whose parts are on disk, and which no version lists yet."""

    episodes: pa.Table  # Their ids are still null.
    parts: list[PartInfo]


def stage(backend: Backend, admitted: Sequence[Admitted], earlier: Staged | None) -> Staged:
    """Write episodes into parts, but for the first ones, which a failed commit staged `earlier`."""
    if earlier is not None:
        rest = stage(backend, admitted[len(earlier.episodes) :], None)
        return Staged(concat([earlier.episodes, rest.episodes]), earlier.parts + rest.parts)
    rows = []
    with EpisodeWriter(backend) as writer:
        for each in admitted:
            [place] = writer.append(each.episode)
            rows.append(each.row | place._asdict())
    table = pa.Table.from_pylist(rows, TABLES["episodes"])
    for name in sorted({name for row in rows for name in row if name.startswith(META)}):
        table = table.append_column(name, meta_column([row.get(name) for row in rows]))
    return Staged(table, writer.parts)


def appended(head: Snapshot, staged: Staged, schema: Schema, recipe: Recipe, cap: Cap) -> Change:
    manifest = head.manifest
    if manifest.schema and (difference := schema_difference(manifest.schema, schema)):
        field, theirs, ours = difference
        raise StoreError(
            f"Another writer has given '{field}' as {theirs} to the store at "
            f"{head.backend.location}, and this one has {ours}. Its episodes were not committed. "
            "Give the two the same fields, or a store each."
        )
    ids = manifest.next_episode_id + np.arange(len(staged.episodes))
    added = label_splits(_with_recordings(head, staged.episodes, ids), recipe.split)
    append, edit = {"episodes": added}, dict[str, Edit]()
    if cap.steps is not None or cap.episodes is not None:
        append, edit = _capped(head, added, cap)
    return Change("write", schema, recipe.settings(), int(ids[-1]) + 1, append, edit, staged.parts)


def _with_recordings(head: Snapshot, rows: pa.Table, ids: Ints) -> pa.Table:
    """Number the rows. Each shares the split and exclusion of the first one with its steps."""
    for name in ("id", "take", "recording"):
        rows = with_column(rows, name, pa.array(ids))
    names = ["take_hash", *_OF_RECORDING]
    known = related_rows(head, rows)
    known = known.filter(known["take_edges"].to_numpy() & Edge.BY_PIECES == 0)
    every = pa.concat_tables([known.select(names), rows.select(names)])
    firsts = every.take(pc.index_in(rows["take_hash"], every["take_hash"].combine_chunks()))
    for name in _OF_RECORDING:
        rows = with_column(rows, name, firsts[name])
    return rows


def _capped(
    head: Snapshot, added: pa.Table, cap: Cap
) -> tuple[dict[str, pa.Table], dict[str, Edit]]:
    stored = head.table("episodes")
    lengths = np.concatenate([table["length"].to_numpy() for table in (stored, added)])
    if not (count := cap.first_kept(lengths)):
        return {"episodes": added}, {}
    gone = stored.slice(0, count)
    # A log may bring its episodes again, and an exclusion has to outlast any.
    known = gone.filter(pc.or_(pc.not_equal(gone["source"], WRITER), gone["excluded"].is_valid()))
    if known["take_hash"].null_count:
        known = updated(known, take_columns(head, known.filter(known["take_hash"].is_null()), {}))
    append = {"episodes": added.slice(count - len(gone)), "retired": as_retired(known, capped=True)}
    return append, {"episodes": lambda table: without(table, "id", gone["id"].to_pylist())}
