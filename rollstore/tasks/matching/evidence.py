"""Which takes share steps with another, and whether that makes them one recording.

Finished episodes may merely begin or end alike, as in a deterministic game. So shared steps count
only where a log leaves the take open, and only with one of three kinds of evidence:

- One source has held both takes, one after the other. The matcher knows that.
- The log says that steps are missing, and only one recording fits.
- The two takes have the same neighbour in their logs, and it borders no other recording.
"""

from collections import defaultdict
from functools import cached_property

import numpy as np

from rollstore.episode import Bools, Edge, Ints
from rollstore.storage.recordings.overlaps import STORED, Overlap, OverlapSearch
from rollstore.storage.recordings.steps import StepReader
from rollstore.storage.recordings.takes import Take
from rollstore.tasks.matching.pool import Pool


class Evidence:
    def __init__(self, pool: Pool, reader: StepReader) -> None:
        self._pool = pool
        self.overlaps: dict[int, list[Overlap]] = defaultdict(list)
        """By the hash of either take."""
        if len(np.unique(pool.origins)) < 2:
            return
        search = OverlapSearch(pool.table, pool.origins, self._edges(), reader)
        found = [*search.beginnings(), *search.endings(), *search.middles(self._without_start())]
        for overlap in dict.fromkeys(found):
            self.overlaps[overlap.piece].append(overlap)
            self.overlaps[overlap.host].append(overlap)

    def supports(self, overlap: Overlap, piece: Take, host: Take, same_source: bool) -> bool:
        """Whether two takes that have the overlap's hashes are one recording."""
        lacks_start, stop = overlap.shift > 0, overlap.shift + piece.length
        shorter = min((stop, piece), (host.length, host), key=lambda end: end[0])[1]

        def open_enough(start: Edge, end: Edge) -> bool:
            at_start = not lacks_start or piece.edges & start
            return bool(at_start and (stop == host.length or shorter.edges & end))

        if not open_enough(Edge.MAY_LACK_START, Edge.MAY_LACK_END):
            return False
        if same_source or (overlap.convincing and open_enough(Edge.LACKS_START, Edge.LACKS_END)):
            return True
        if not lacks_start:
            return self._share_a_neighbour(overlap, *self._neighbours)
        before, after = self._neighbours
        return stop == host.length and self._share_a_neighbour(overlap, after, before)

    def fits_a_longer_take(self, take: Take) -> bool:
        return any(each.piece == take.hash for each in self.overlaps.get(take.hash, ()))

    def _share_a_neighbour(
        self, overlap: Overlap, outward: dict[int, set[int]], inward: dict[int, set[int]]
    ) -> bool:
        shared = outward[overlap.piece] & outward[overlap.host]
        if not shared:
            return False
        versions = {h for each in self.overlaps[overlap.host] for h in (each.piece, each.host)}
        return any(inward[neighbour] <= versions for neighbour in shared)

    @cached_property
    def _neighbours(self) -> tuple[dict[int, set[int]], dict[int, set[int]]]:
        """For a take's hash, those of the takes before it in some log, and of those after it."""
        pool = self._pool
        lefts, rights = map(pool.takes_with, pool.ledger_pairs())
        known = (lefts != rights) & (lefts >= 0) & (rights >= 0)
        origins = pool.origins
        found = np.flatnonzero((origins[:-1] == origins[1:]) & (origins[1:] != STORED))
        left_hashes = pool.table.hashes[np.append(lefts[known], found)].tolist()
        right_hashes = pool.table.hashes[np.append(rights[known], found + 1)].tolist()
        before, after = defaultdict(set), defaultdict(set)
        for left, right in zip(left_hashes, right_hashes, strict=True):
            before[right].add(left)
            after[left].add(right)
        return before, after

    def _edges(self) -> Ints:
        """The edges worth a search. A new source's only take has neither a past nor a neighbour."""
        pool, edges = self._pool, self._pool.table.edges.copy()
        is_new = np.array([arrival.previous is None for arrival in pool.arrivals], bool)
        alone = pool.take_bounds[:-1][is_new & (np.diff(pool.take_bounds) == 1)]
        edges[alone[edges[alone] & Edge.LACKS_START == 0]] &= ~Edge.MAY_LACK_START
        edges[alone[edges[alone] & Edge.LACKS_END == 0]] &= ~Edge.MAY_LACK_END
        return edges

    def _without_start(self) -> Bools:
        """The takes that lack their start, or that open a changed log in a new way."""
        pool, table = self._pool, self._pool.table
        changed = [i for i, arrival in enumerate(pool.arrivals) if arrival.previous]
        opens = (table.edges & Edge.MAY_LACK_START != 0) & np.isin(pool.origins, changed)
        opens[opens] = ~np.isin(table.firsts[opens], table.firsts[pool.origins == STORED])
        return np.asarray(opens | (table.edges & Edge.LACKS_START != 0))
