"""Finding the stored episodes that a new reading of their source replaces.

After a change of recipe, the source is read under the old one to show that. But an earlier release
cannot be run again, and may have counted rows differently. So here the stored episodes stand in for
the old reading, and are paired with the new ones by the observations that they share.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollstore.episode import Edge, Ints, ranges, under
from rollstore.storage.catalog.ledger import SourceState, held_ids
from rollstore.storage.catalog.tables import TABLES, with_column
from rollstore.storage.catalog.take_hashes import Hashes, recorded_fields, span_hashes
from rollstore.storage.parts.blocks import BLOCK_BYTES
from rollstore.storage.recordings.lookup import KnownTakes
from rollstore.storage.recordings.steps import StepReader
from rollstore.storage.recordings.takes import Take, TakeTable
from rollstore.tasks.matching.pool import Arrival


class _Pair(NamedTuple):
    new: Take
    old: Take
    shift: int  # The step of `old` at which `new` begins.


def add_stored_catch_up(
    arrival: Arrival, intact: Sequence[SourceState], known: KnownTakes, reader: StepReader
) -> None:
    """Give an arrival, as its catch-up, the stored takes that it replaces or gives again.

    `intact` are the earlier states whose very bytes it has read, so all their takes count. Any
    other take may have left the log since, and counts only if its steps are all there again.
    """
    previous = arrival.previous
    assert previous is not None
    stored = _whole_takes(previous, known)
    olds, news = _objects(stored), _objects(TakeTable(arrival.found))
    sure_ids = set(held_ids(intact).tolist())
    sure = {take for take in olds if take.pieces[0].id in sure_ids}

    pairs = list(_with_same_steps(news, olds))
    paired = {take for pair in pairs for take in (pair.new, pair.old)}
    other_news, other_olds = ([t for t in takes if t not in paired] for takes in (news, olds))
    seen = _observations(other_news, other_olds, reader)
    sharing: dict[Take, list[_Pair]] = defaultdict(list)
    for pair in _sharing_observations(other_news, other_olds, seen):
        sharing[pair.old].append(pair)
    for old, its in sharing.items():
        if old in sure or _is_given_again(old, its, seen):
            pairs += its
    if len(sure) == len(olds):
        placed = _by_place(other_news, other_olds, pairs, previous.path)
        # Where the readings agree on some observations, takes that share none are unrelated.
        pairs += [p for p in placed if not sharing or np.isin(seen[p.new], seen[p.old]).any()]

    counted = sure.union(pair.old for pair in pairs)
    kept = [number for number, take in enumerate(olds) if take in counted]
    position = {
        take: i for takes in (news, [olds[n] for n in kept]) for i, take in enumerate(takes)
    }
    state = replace(arrival.state, recipe=previous.recipe)
    arrival.catch_up = Arrival(state, _as_found(stored, np.array(kept, np.int64)), previous)
    arrival.pairs = sorted((position[new], position[old], shift) for new, old, shift in pairs)


def _whole_takes(state: SourceState, known: KnownTakes) -> TakeTable:
    """The takes that a source gave just as they are stored, in its order."""
    ids = held_ids([state])
    rows = known.with_ids(ids).select(TABLES["episodes"].names)
    takes = rows["take"].to_numpy()
    lacking = rows["part"].is_null().to_numpy() | np.isin(rows["id"].to_numpy(), state.partial)
    rows = rows.filter(~np.isin(takes, takes[lacking]))
    distinct, firsts = np.unique(ids, return_index=True)
    return TakeTable(rows.take(np.argsort(firsts[distinct.searchsorted(rows["id"].to_numpy())])))


def _objects(table: TakeTable) -> list[Take]:
    return table.objects(np.arange(len(table)))


def _as_found(stored: TakeTable, takes: Ints) -> pa.Table:
    """Some stored takes as the rows that a reading gives, end to end."""
    counts = stored.counts[takes]
    rows = stored.rows.take(ranges(stored.first_rows[takes], counts))
    lengths = rows["length"].to_numpy()
    starts = np.cumsum(lengths) - lengths
    take = np.repeat(starts[np.cumsum(counts) - counts], counts)
    recording = np.where(rows["take_edges"].to_numpy() & Edge.BY_PIECES, starts, take)
    for name, values in {"source_row": starts, "take": take, "recording": recording}.items():
        rows = with_column(rows, name, pa.array(values))
    for name in ("id", "excluded", "labels"):
        rows = with_column(rows, name, pa.nulls(len(rows), rows[name].type))
    return rows


def _with_same_steps(news: list[Take], olds: list[Take]) -> Iterator[_Pair]:
    """The takes with the same observations and actions. Repeats are paired in order."""
    waiting: dict[int, deque[Take]] = defaultdict(deque)
    for old in olds:
        waiting[old.hash].append(old)
    return (_Pair(new, waiting[new.hash].popleft(), 0) for new in news if waiting.get(new.hash))


def _observations(news: list[Take], olds: list[Take], reader: StepReader) -> dict[Take, Hashes]:
    """A hash of the observation at each step. Empty if the two readings have none in common.

    Actions are left out, because a misreading may have shifted or scaled them.
    """
    if not (news and olds):
        return {}
    signatures = {reader.signature(take).text: reader.signature(take) for take in (*news, *olds)}
    first, *others = (recorded_fields(each.fields) for each in signatures.values())
    names = [name for name in set(first).intersection(*others) if not under(name, "action")]
    return {take: _step_hashes(take, names, reader) for take in (*news, *olds) if names}


def _step_hashes(take: Take, names: list[str], reader: StepReader) -> Hashes:
    hashes, fields = np.zeros(take.length, np.uint64), reader.signature(take).fields
    for name in names:
        size = max(BLOCK_BYTES // fields[name].row_bytes, 1)
        for start in range(0, take.length, size):
            values = reader.values(take, name, start, min(start + size, take.length))
            edges = np.arange(len(values) + 1)
            hashes[start : start + size] += span_hashes(name, fields[name], values, edges)
    return hashes


def _sharing_observations(
    news: list[Take], olds: list[Take], seen: dict[Take, Hashes]
) -> Iterator[_Pair]:
    """The takes with an observation in common that no third take has."""
    if not seen:
        return
    new_hashes, new_takes, new_steps = _of_one_take([seen[take] for take in news])
    old_hashes, old_takes, old_steps = _of_one_take([seen[take] for take in olds])
    _, in_new, in_old = np.intersect1d(new_hashes, old_hashes, True, return_indices=True)
    _, firsts = np.unique(new_takes[in_new] * len(olds) + old_takes[in_old], return_index=True)
    for i, j in zip(in_new[firsts], in_old[firsts], strict=True):
        yield _Pair(news[new_takes[i]], olds[old_takes[j]], int(old_steps[j] - new_steps[i]))


def _of_one_take(takes: list[Hashes]) -> tuple[Hashes, Ints, Ints]:
    """The hashes that only one take has, each with that take and its first step there."""
    lengths = np.array([len(each) for each in takes])
    owners = np.repeat(np.arange(len(takes)), lengths)
    every = np.concatenate(takes)
    hashes, firsts = np.unique(every, return_index=True)
    lasts = len(every) - 1 - np.unique(every[::-1], return_index=True)[1]
    alone = owners[firsts] == owners[lasts]
    return hashes[alone], owners[firsts[alone]], ranges(0 * lengths, lengths)[firsts[alone]]


def _is_given_again(old: Take, pairs: list[_Pair], seen: dict[Take, Hashes]) -> bool:
    """Whether its new takes have all the observations of an old one, but for filler at its ends."""
    for new, _, shift in pairs:
        lost_start = shift > 0 and new.edges & Edge.MAY_LACK_START
        if lost_start or (shift + new.length < old.length and new.edges & Edge.MAY_LACK_END):
            return False
    hashes = seen[old]
    again = np.isin(hashes, np.concatenate([seen[pair.new] for pair in pairs]))
    may_be_filler = (hashes == hashes[-1]) | (np.arange(len(hashes)) == 0)
    return bool((again | may_be_filler).all() and again[1:].any())


def _by_place(news: list[Take], olds: list[Take], pairs: list[_Pair], path: str) -> list[_Pair]:
    """Pairs for the takes that no observation tells apart, as in a small grid world.

    They go by their order if each reading has as many, and otherwise by their rows in the source.
    """
    paired = {take for pair in pairs for take in (pair.new, pair.old)}
    lone_news, lone_olds = ([t for t in takes if t not in paired] for takes in (news, olds))
    if len(news) == len(olds) and len(lone_news) == len(lone_olds):
        return [_Pair(new, old, 0) for new, old in zip(lone_news, lone_olds, strict=True)]
    own = sorted((take for take in olds if take.pieces[0].source == path), key=_first_row)
    nearest = list(_most_rows_shared(lone_news, own))
    lone_own = [take for take in own if take not in paired]
    nearest += [(new, old) for old, new in _most_rows_shared(lone_own, news)]
    return [_Pair(new, old, _first_row(new) - _first_row(old)) for new, old in set(nearest)]


def _most_rows_shared(takes: list[Take], others: list[Take]) -> Iterator[tuple[Take, Take]]:
    """Each take with the other that covers most of its rows, if any. `others` are in row order."""
    starts = np.array([_first_row(other) for other in others], np.int64)
    stops = starts + [other.length for other in others]
    for take in takes if others else ():
        start, stop = _first_row(take), _first_row(take) + take.length
        near = slice(max(int(starts.searchsorted(start)) - 1, 0), int(starts.searchsorted(stop)))
        shared = np.minimum(stops[near], stop) - np.maximum(starts[near], start)
        if shared.max(initial=0) > 0:
            yield take, others[near.start + int(shared.argmax())]


def _first_row(take: Take) -> int:
    return take.pieces[0].source_row
