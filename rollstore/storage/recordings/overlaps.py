"""Searching many takes for the open ones that share their steps with another.

The search compares only the two steps at which the shared run would begin and end, so its cost is
linear in the steps, however many takes begin alike. Whoever drops a take compares all the values.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from rollstore.episode import Bools, Edge, Ints, ranges
from rollstore.storage.catalog.take_hashes import Hashes
from rollstore.storage.recordings.steps import StepReader
from rollstore.storage.recordings.takes import TakeTable

STORED = -1  # The origin of the takes that a store has already.
# This many different steps in a row are no coincidence. Nor is any step, in a log whose first
# `_SAMPLE_STEPS` all differ.
_CONVINCING_STEPS = 16
_SAMPLE_STEPS = 4096


class Overlap(NamedTuple):
    """The steps with hash `piece` begin at step `shift` of those with hash `host`."""

    piece: int
    host: int
    shift: int
    convincing: bool  # Other recordings are not likely to have the shared steps too.


class OverlapSearch:
    """Finds the overlaps between takes of different origins. Takes with one hash count as one."""

    def __init__(self, table: TakeTable, origins: Ints, edges: Ints, reader: StepReader) -> None:
        """`origins` number the log that each take is from. `edges` are the open ends to look at."""
        self._table, self._origins, self._reader = table, origins, reader
        order = np.lexsort((~table.readable, table.hashes))
        _, firsts = np.unique(table.hashes[order], return_index=True)
        self._takes = order[firsts]  # One for each hash, and a readable one if there is any.
        self._edges = np.zeros_like(edges)
        self._edges[self._takes] = np.bitwise_or.reduceat(edges[order], firsts)
        self._never_recurs = cache(self._sample_never_recurs)

    def beginnings(self) -> list[Overlap]:
        """The takes that may lack their end, each with those that begin with it."""
        return self._at_one_end(Edge.MAY_LACK_END, self._table.firsts, self._table.lasts)

    def endings(self) -> list[Overlap]:
        """The takes that may lack their start, each with those that end with it."""
        return self._at_one_end(Edge.MAY_LACK_START, self._table.lasts, self._table.firsts)

    def middles(self, without_start: Bools) -> list[Overlap]:
        """Those of the takes `without_start` that begin inside another, and do not end with it."""
        table = self._table
        late = self._takes[np.isin(table.hashes[self._takes], table.hashes[without_start])]
        early = self._open(Edge.MAY_LACK_END)
        if not len(late):
            return []
        # Only new takes are read: a store may hold an open take for each run that was ever made.
        new = table.hashes[self._origins != STORED]
        is_new = np.isin(table.hashes, new)
        ends = np.union1d(late, early)
        found = list(self._within(ends[is_new[ends]], late, early))
        loose = np.intersect1d(late, early)
        if len(loose):
            # Such a take may lie inside any longer one. The stored ones are read only for a new
            # take that meets none of them at its ends.
            stored = set(table.hashes[self._origins == STORED].tolist())
            placed = {each.piece for each in found if each.host in stored}
            placed |= {each.host for each in found if each.piece in stored}
            is_astray = not placed.issuperset(table.hashes[loose[is_new[loose]]].tolist())
            hosts = self._takes[table.lengths[self._takes] > table.lengths[loose].min()]
            found += self._within(hosts[is_new[hosts] | is_astray], loose, early[:0])
        return found

    def _open(self, edge: Edge) -> Ints:
        return np.asarray(self._takes[self._edges[self._takes] & edge != 0])

    def _at_one_end(self, edge: Edge, shared: Hashes, inner: Hashes) -> list[Overlap]:
        """`shared` is the step at the end that piece and host have in common, `inner` the other."""
        table, pieces = self._table, self._open(edge)
        pieces = pieces[self._from_several_origins(shared, shared[pieces])]
        if not len(pieces):
            return []
        by_ends, by_length = defaultdict(list), defaultdict(list)
        for piece in pieces.tolist():
            by_ends[shared[piece], table.lengths[piece], inner[piece]].append(piece)
            by_length[shared[piece], table.lengths[piece]].append(piece)

        members = self._takes[np.isin(shared[self._takes], shared[pieces])]
        # A retired take cannot be read. It is a host only if no other recording begins alike.
        retired = members[~table.readable[members]]
        kinds = np.unique([shared[retired], table.recordings[retired].astype(np.uint64)], axis=1)
        values, counts = np.unique(kinds[0], return_counts=True)
        retired = retired[np.isin(shared[retired], values[counts == 1])]
        hosts, lengths = self._shorter_lengths(retired, pieces, shared)
        pairs = [
            (piece, host)
            for host, length in zip(hosts.tolist(), lengths.tolist(), strict=True)
            for piece in by_length[shared[host], length]
        ]

        hosts, lengths = self._shorter_lengths(members[table.readable[members]], pieces, shared)
        at_start = edge is Edge.MAY_LACK_END
        steps = lengths - 1 if at_start else table.lengths[hosts] - lengths
        probed = self._reader.step_hashes(table, hosts, steps)
        for i in np.flatnonzero(np.isin(probed, inner[pieces])).tolist():
            matching = by_ends.get((shared[hosts[i]], lengths[i], probed[i]), ())
            pairs += [(piece, int(hosts[i])) for piece in matching]
        return self._judged(pairs, at_start)

    def _from_several_origins(self, shared: Hashes, wanted: Hashes) -> Bools:
        """For each wanted step, whether the takes that have it come from more than one log."""
        members = np.flatnonzero(np.isin(shared, wanted))
        values, firsts, groups = np.unique(shared[members], return_index=True, return_inverse=True)
        origins = self._origins[members]
        return np.isin(wanted, values[groups[origins != origins[firsts][groups]]])

    def _shorter_lengths(self, hosts: Ints, pieces: Ints, shared: Hashes) -> tuple[Ints, Ints]:
        """Each host, once for each length that a shorter piece with its `shared` step has."""
        lengths, groups = self._table.lengths, np.unique(shared[pieces])
        width = int(lengths.max()) + 1
        keys = np.unique(groups.searchsorted(shared[pieces]) * width + lengths[pieces])
        bases = groups.searchsorted(shared[hosts]) * width
        low = keys.searchsorted(bases)
        counts = keys.searchsorted(bases + lengths[hosts]) - low
        return np.repeat(hosts, counts), keys[ranges(low, counts)] % width

    def _judged(self, pairs: list[tuple[int, int]], at_start: bool) -> list[Overlap]:
        """A piece is convincing unless it is in several takes that go on in different ways."""
        hashes, lengths = self._table.hashes, self._table.lengths
        pieces = {piece for piece, _ in pairs}
        longest: dict[int, int] = defaultdict(int)
        for piece, host in pairs:
            if host not in pieces:
                longest[piece] += 1
        return [
            Overlap(
                piece=int(hashes[piece]),
                host=int(hashes[host]),
                shift=0 if at_start else int(lengths[host] - lengths[piece]),
                convincing=longest[piece] == 1,
            )
            for piece, host in pairs
        ]

    def _within(self, takes: Ints, late: Ints, early: Ints) -> Iterator[Overlap]:
        """Read each take, to find where a `late` one begins in it, or an `early` one ends."""
        table = self._table
        beginning, ending = _by_step(late, table.firsts), _by_step(early, table.lasts)
        starts, ends, is_late = table.firsts[late], table.lasts[early], set(late.tolist())
        for take in takes[table.readable[takes]].tolist():
            length = int(table.lengths[take])
            steps = self._reader.step_hashes(table, np.full(length, take), np.arange(length))
            for step in _single_occurrences(steps, starts):
                for other in beginning[steps[step]]:
                    stop = step + int(table.lengths[other])
                    if stop < length:
                        fits = steps[stop - 1] == table.lasts[other]
                    else:
                        fits = stop > length and self._edges[take] & Edge.MAY_LACK_END
                    if step and fits and self._convinces(steps[step:stop], take, other):
                        yield Overlap(int(table.hashes[other]), int(table.hashes[take]), step, True)
            if take not in is_late:
                continue
            for step in _single_occurrences(steps[:-1], ends):
                for other in ending[steps[step]]:
                    shift = int(table.lengths[other]) - step - 1
                    if shift > 0 and self._convinces(steps[: step + 1], take, other):
                        yield Overlap(
                            int(table.hashes[take]), int(table.hashes[other]), shift, True
                        )

    def _convinces(self, shared_steps: Hashes, *takes: int) -> bool:
        if len(np.unique(shared_steps)) >= _CONVINCING_STEPS:
            return True
        alike = np.isin(self._table.hashes, self._table.hashes[list(takes)])
        origin = int(self._origins[alike].max())
        return origin != STORED and self._never_recurs(origin)

    def _sample_never_recurs(self, origin: int) -> bool:
        table, takes = self._table, np.flatnonzero(self._origins == origin)
        before = np.cumsum(table.lengths[takes]) - table.lengths[takes]
        counts = np.clip(_SAMPLE_STEPS - before, 0, table.lengths[takes])
        steps = ranges(np.zeros_like(counts), counts)
        return len(np.unique(self._reader.step_hashes(table, np.repeat(takes, counts), steps))) == (
            len(steps)
        )


def _by_step(takes: Ints, hashes: Hashes) -> dict[np.uint64, list[int]]:
    grouped = defaultdict(list)
    for take in takes.tolist():
        grouped[hashes[take]].append(take)
    return grouped


def _single_occurrences(steps: Hashes, wanted: Hashes) -> list[int]:
    """Where the wanted steps occur. One that occurs twice cannot say how two takes line up."""
    positions = np.flatnonzero(np.isin(steps, wanted))
    _, firsts, counts = np.unique(steps[positions], return_index=True, return_counts=True)
    return list(positions[firsts[counts == 1]].tolist())
