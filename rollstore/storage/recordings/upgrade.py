"""Giving the rows that release 0.1.0 wrote their takes and recordings, from their stored values."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from rollstore.episode import Bools, Edge, Ints
from rollstore.progress import meter
from rollstore.storage.catalog.ledger import Ledger
from rollstore.storage.catalog.row_edits import updated
from rollstore.storage.catalog.tables import places_of, tuples
from rollstore.storage.catalog.take_hashes import TakeHasher
from rollstore.storage.parts.blocks import episode_blocks
from rollstore.storage.parts.part import Part
from rollstore.storage.recordings.groups import Groups
from rollstore.storage.recordings.overlaps import OverlapSearch
from rollstore.storage.recordings.steps import StepReader
from rollstore.storage.recordings.takes import TakeTable
from rollstore.storage.snapshot import Snapshot

# By digest, the pieces that `cut.max_length` cut off from the next one, with their take's edges.
# Release 0.1.0 stored them like any truncated episode, so only their log can tell.
CutShort = Mapping[bytes, int]


def upgraded(snapshot: Snapshot, cut_short: CutShort) -> pa.Table:
    """The episodes table, with the take and recording of every row."""
    episodes = snapshot.table("episodes")
    if not episodes["take_hash"].null_count:
        return episodes
    old = episodes.filter(episodes["take_hash"].is_null())
    episodes = updated(episodes, take_columns(snapshot, old, cut_short))
    groups = _group(snapshot, episodes)
    was = updated(old, episodes.select(["id", "recording"]))["recording"].to_pylist()
    recordings = pa.array(map(groups.of, was), pa.int64())
    return updated(episodes, pa.table({"id": old["id"], "recording": recordings}))


def take_columns(snapshot: Snapshot, rows: pa.Table, cut_short: CutShort) -> pa.Table:
    """For these rows, the `id` and the columns of their takes. Each take is its own recording."""
    sequences = [s.ids for s in Ledger(snapshot.table("sources")).ingested.values()]
    order, continues = _in_take_order(rows, sequences, cut_short)
    rows = rows.take(order)
    hasher = TakeHasher()
    meter().begin("Indexing", len(rows))
    for which, block in episode_blocks(_logged(snapshot), places_of(rows)):
        hasher.add(block, continues[which] if continues.any() else None)
        meter().advance(len(block))

    ids, lengths = rows["id"].to_numpy(), rows["length"].to_numpy()
    firsts, take = np.flatnonzero(~continues), np.cumsum(~continues) - 1
    lasts = np.append(firsts[1:], len(rows)) - 1
    log_ends = np.isin(ids[lasts], [each[-1] for each in sequences if each])
    edges = _edges(rows.take(firsts), rows.take(lasts), log_ends, cut_short)[take]
    before = np.cumsum(lengths) - lengths
    return pa.table(
        {
            "id": ids,
            "recording": np.where(edges & Edge.BY_PIECES, ids, ids[firsts][take]),
            "take": ids[firsts][take],
            "take_offset": before - before[firsts][take],
            "take_edges": edges,
            **hasher.columns(),
        }
    )


def _logged(snapshot: Snapshot) -> Callable[[str], Part]:
    return lambda name: snapshot.part(name).logged


def _in_take_order(
    rows: pa.Table, sequences: list[list[int]], cut_short: CutShort
) -> tuple[Ints, Bools]:
    """An order in which each take's pieces are adjacent, and which rows then go on from another."""
    if not cut_short:
        return np.arange(len(rows)), np.zeros(len(rows), bool)
    position = {episode: i for i, episode in enumerate(rows["id"].to_pylist())}
    goes_on = {episode for episode, digest in tuples(rows, "id", "digest") if digest in cut_short}
    order, continues = [], []
    for sequence in [*sequences, *([episode] for episode in position)]:
        follows = False
        for episode in sequence:
            if is_new := episode in position:
                order.append(position.pop(episode))
                continues.append(follows)
            follows = is_new and episode in goes_on
    return np.array(order), np.array(continues)


def _edges(firsts: pa.Table, lasts: pa.Table, log_ends: Bools, cut_short: CutShort) -> Ints:
    """The edges of takes with these first and last pieces. `log_ends` are the last of a log."""
    endings = lasts["ending"].to_numpy()
    opens_log, unfinished = firsts["source_row"].to_numpy() == 0, endings == "unfinished"
    edges = np.array([cut_short.get(digest, 0) for digest in firsts["digest"].to_pylist()])
    edges &= Edge.BY_PIECES
    edges[opens_log | (firsts["id"].to_numpy() != lasts["id"].to_numpy())] |= Edge.MAY_LACK_START
    edges[log_ends & np.isin(endings, ["truncated", "unknown"])] |= Edge.MAY_LACK_END
    edges[unfinished] |= Edge.MAY_LACK_END | Edge.LACKS_END
    edges[opens_log & log_ends & (unfinished | (endings == "unknown"))] |= Edge.UNBOUNDED
    return edges


def _group(snapshot: Snapshot, episodes: pa.Table) -> Groups:
    """Join the recordings of equal takes, and of an unfinished take and its longer self."""
    rows = episodes.sort_by([("take", "ascending"), ("take_offset", "ascending")])
    table, groups = TakeTable(rows), Groups()
    whole = table.edges & Edge.BY_PIECES == 0
    recordings = rows["recording"].to_numpy()[table.first_rows]
    by_hash: dict[int, int] = {}
    for steps, number in zip(table.hashes[whole].tolist(), recordings[whole].tolist(), strict=True):
        groups.join(number, by_hash.setdefault(steps, number))
    unfinished = np.where(whole & (table.edges & Edge.LACKS_END != 0), table.edges, 0)
    sources = rows["source"].combine_chunks().dictionary_encode().indices.to_numpy()
    search = OverlapSearch(
        table, sources[table.first_rows], unfinished, StepReader(_logged(snapshot))
    )
    for overlap in search.beginnings():
        if overlap.convincing and overlap.host in by_hash:
            groups.join(by_hash[overlap.piece], by_hash[overlap.host])
    return groups
