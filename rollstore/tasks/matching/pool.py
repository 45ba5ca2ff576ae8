"""The takes that a run has to look at: those that it found, and the known ones like them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.episode import Bools, Edge, Ints
from rollstore.recipe import Recipe, recipe_of
from rollstore.storage.catalog.ledger import Ledger, SourceState, from_runs, held_ids
from rollstore.storage.catalog.meta_columns import concat
from rollstore.storage.catalog.row_edits import column_or_nulls
from rollstore.storage.catalog.tables import META, TABLES, with_column
from rollstore.storage.recordings.lookup import KnownTakes
from rollstore.storage.recordings.overlaps import STORED
from rollstore.storage.recordings.takes import TakeTable
from rollstore.storage.recordings.upgrade import CutShort

_NO_IDS = np.zeros(0, np.int64)


@dataclass(eq=False)
class Arrival:
    """The episodes that one reading of a source gave."""

    state: SourceState
    found: pa.Table
    previous: SourceState | None  # How the source was last ingested, wherever it was then.
    catch_up: "Arrival | None" = None  # The same file under the recipe that is being replaced.
    # Where their rows do not show which takes of the two share steps: the number of a take, that of
    # one in the catch-up, and the step of the latter at which the former begins.
    pairs: list[tuple[int, int, int]] | None = None

    @property
    def recipe(self) -> Recipe:
        return recipe_of(self.state.recipe)

    @property
    def has_changed(self) -> bool:
        """Whether the source is known, and has other bytes now."""
        return self.previous is not None and self.previous.digest != self.state.digest


def with_catch_ups(arrivals: Sequence[Arrival]) -> list[Arrival]:
    return [*(each.catch_up for each in arrivals if each.catch_up), *arrivals]


def cut_short(arrivals: Sequence[Arrival]) -> CutShort:
    """The found pieces that the next one goes on from."""
    edges: dict[bytes, int] = {}
    for arrival in with_catch_ups(arrivals):
        if arrival.recipe.cut.max_length:
            cut = arrival.found.take(np.flatnonzero(arrival.found["take_offset"].to_numpy()) - 1)
            edges.update(zip(cut["digest"].to_pylist(), cut["take_edges"].to_pylist(), strict=True))
    return edges


class Pool:
    """One table of takes: the known ones first, and then those of each reading in turn."""

    def __init__(self, known: KnownTakes, ledger: Ledger, arrivals: Sequence[Arrival]) -> None:
        self.arrivals = with_catch_ups(arrivals)
        self.ledger = ledger
        self._ever_held = {
            each.previous.location: ledger.ever_held([each.previous.location])
            for each in self.arrivals
            if each.previous
        }
        sizes = np.array([len(each.found) for each in self.arrivals], np.int64)
        found = self._found_rows(np.repeat(np.arange(len(sizes)), sizes))
        stored = self._known_rows(known, found)
        self._sides = stored, found
        self.table = TakeTable(
            concat([side.select(TABLES["episodes"].names) for side in self._sides]).combine_chunks()
        )
        names = dict.fromkeys([*found.column_names, *stored.column_names])
        self.meta_names = [name for name in names if name.startswith(META)]
        self.numbers = {arrival: number for number, arrival in enumerate(self.arrivals)}
        self.row_bounds: Ints = len(stored) + np.append(0, np.cumsum(sizes))
        """Where each reading's rows begin, and where the last one's end."""
        self.take_bounds: Ints = self.table.first_rows.searchsorted(self.row_bounds)
        counts = np.diff(self.take_bounds, prepend=0)
        self.origins: Ints = np.repeat(np.arange(STORED, len(sizes)), counts)
        self._ids = stored["id"].to_numpy()
        self._by_id = np.argsort(self._ids)

    def takes_with(self, ids: Ints) -> Ints:
        """For each id, the number of its take. -1 if that is not in the pool."""
        if not len(self._ids):
            return np.full(len(ids), -1)
        rows = self._by_id.take(self._ids.searchsorted(ids, sorter=self._by_id), mode="clip")
        return np.where(self._ids[rows] == ids, self.table.takes_of(rows), -1)

    def has_meta(self, name: str) -> Bools:
        """Which rows have a value in a `meta.*` column."""
        return np.concatenate(
            [column_or_nulls(side, name).is_valid().to_numpy() for side in self._sides]
        )

    def meta(self, name: str, rows: Ints) -> pa.ChunkedArray:
        """A `meta.*` column at these rows, and null for -1. Only these values decide its type."""
        known = len(self._sides[0])
        sides = np.where(rows < 0, -1, rows >= known)
        pieces = [pa.nulls(int((sides < 0).sum()))]
        for number, side in enumerate(self._sides):
            values = column_or_nulls(side, name).take(rows[sides == number] - number * known)
            pieces.append(values if values.null_count < len(values) else pa.nulls(len(values)))
        joined = concat([pa.table({name: piece}) for piece in pieces])[name]
        return joined.take(np.argsort(np.argsort(sides, kind="stable")))

    def ever_held(self, arrival: Arrival) -> Ints:
        """The ids that a source holds, or once held."""
        return self._ever_held[arrival.previous.location] if arrival.previous else _NO_IDS

    def ledger_pairs(self) -> tuple[Ints, Ints]:
        """Every two ids that follow each other in a source."""
        states = list(self.ledger.ingested.values())
        ids = held_ids(states)
        sources = np.repeat(np.arange(len(states)), [sum(s.episodes[1::2]) for s in states])
        adjacent = sources[1:] == sources[:-1]
        return ids[:-1][adjacent], ids[1:][adjacent]

    def _found_rows(self, origins: Ints) -> pa.Table:
        """The rows of all readings. Their takes and recordings get negative numbers."""
        rows = concat([TABLES["episodes"].empty_table(), *(a.found for a in self.arrivals)])
        width = int(rows["source_row"].to_numpy().max(initial=0)) + 1
        for name in ("take", "recording"):
            rows = with_column(rows, name, pa.array(-1 - origins * width - rows[name].to_numpy()))
        paths = pa.array([arrival.state.path for arrival in self.arrivals], pa.string())
        return with_column(rows, "source", paths.take(origins))

    def _known_rows(self, known: KnownTakes, found: pa.Table) -> pa.Table:
        """The known takes that may matter.

        They are those like a found one, those beside them in a source, and the sources' own.
        """
        rows = known.related(found)
        ids = rows["id"].to_numpy()
        wanted = [from_runs(each.previous.episodes) for each in self.arrivals if each.previous]
        if len(rows):
            before, after = self.ledger_pairs()
            wanted += [before[np.isin(after, ids)], after[np.isin(before, ids)]]
        missing = np.setdiff1d(np.concatenate([_NO_IDS, *wanted]), ids)
        former = np.setdiff1d(np.concatenate([_NO_IDS, *self._ever_held.values()]), ids)
        others = [rows.slice(0, 0)]
        if len(missing) or len(former):
            theirs = known.with_ids(np.append(missing, former))
            may_grow = theirs["take_edges"].to_numpy() & Edge.MAY_LACK_END != 0
            others.append(theirs.filter(np.isin(theirs["id"].to_numpy(), missing) | may_grow))
        # A take that has neither its start nor its end may lie inside any longer one.
        both = Edge.LACKS_START | Edge.LACKS_END
        if len(middles := found.filter(found["take_edges"].to_numpy() & both == both)):
            every = known.everything()
            others.append(every.filter(_stops(every) > TakeTable(middles).lengths.min()))
        if len(more := concat(others)):
            whole = known.related(more)  # That finds their other pieces too.
            takes = np.setdiff1d(more["take"].to_numpy(), rows["take"].to_numpy())
            rows = concat([rows, whole.filter(np.isin(whole["take"].to_numpy(), takes))])
        return rows.sort_by([("take", "ascending"), ("take_offset", "ascending")])


def _stops(rows: pa.Table) -> Ints:
    return np.asarray(pc.add(rows["take_offset"], rows["length"]).to_numpy())
