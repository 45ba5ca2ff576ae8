"""The ledger: how each source was last seen, and the episodes that it holds."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from rollstore.episode import Ints, ranges
from rollstore.storage.catalog.tables import TABLES, listed
from rollstore.summary import RowCounts

# The statuses of a place where a source no longer is.
LEFT = ("moved", "deleted")
# The `reader` of a source whose values another source's episodes no longer stand in for.
READ_AGAIN = ""


class Outcome(TypedDict):
    """What a source's reading gave, as its run's summary told it."""

    rows: RowCounts
    warnings: list[str]


class StoreEdits(NamedTuple):
    """What had been done to a store when it was read as a source."""

    excluded: dict[str, str]  # The reasons, by a key for each episode.
    labels: dict[str, dict[str, Any]]  # By the same keys.
    derived: dict[str, str]  # For each derived field, the derivation's name.


@dataclass
class SourceState:
    """A source as one run saw it. It is never changed, but freezing it would slow the ledger."""

    root: str
    path: str  # Relative to the root, and unique in the store: the source's name.
    size: int
    mtime_ns: int
    digest: str | None
    recipe: str  # The settings that it was read with.
    reader: str  # The release of rollstore that read it.
    status: str
    reason: str | None = None
    episodes: Sequence[int] = ()  # Ids in source order, as runs: start, length, start, length...
    partial: Sequence[int] = ()  # The first id of each take of which it has not all the values.
    outcome: str | None = None  # An `Outcome` as JSON, if it was ingested.
    former: Sequence[int] | None = ()  # As runs, the ids that it held once. None in release 0.1.0.

    @property
    def location(self) -> str:
        return location_of(self.root, self.path)

    @property
    def ids(self) -> list[int]:
        return list(from_runs(self.episodes).tolist())

    @property
    def edits(self) -> StoreEdits | None:
        """They lie in the outcome, under a key that only an edited store has."""
        if '"edits"' not in (self.outcome or ""):  # Which spares parsing that of every log.
            return None
        edits = json.loads(self.outcome or "{}").get("edits")
        return StoreEdits(**edits) if edits else None

    def with_outcome(self, outcome: Outcome, edits: StoreEdits | None) -> "SourceState":
        more = {"edits": edits._asdict()} if edits else {}
        return replace(self, outcome=json.dumps({**outcome, **more}))


def location_of(root: str, path: str) -> str:
    """`os.path.join`, at a fifth of its cost."""
    plain = root and root[-1] != "/" and path[:1] != "/"
    return f"{root}/{path}" if plain else os.path.join(root, path)


def from_runs(runs: Iterable[int]) -> Ints:
    values = np.fromiter(runs, np.int64)
    return ranges(values[0::2], values[1::2])


def as_runs(ids: Sequence[int] | Ints) -> list[int]:
    """Run-length form, so that a log that keeps growing adds little to the ledger."""
    values = np.array(ids, np.int64)
    firsts = np.flatnonzero(np.diff(values, prepend=-2) != 1)
    runs = np.stack([values[firsts], np.diff(firsts, append=len(values))], axis=1)
    return list(runs.reshape(-1).tolist())


def held_ids(states: Iterable[SourceState]) -> Ints:
    """The ids that these states hold, one state after the other."""
    return from_runs(chain.from_iterable(state.episodes for state in states))


def states_to_table(states: Iterable[SourceState]) -> pa.Table:
    return pa.Table.from_pylist([vars(state) for state in states], TABLES["sources"])


class Ledger:
    """The states of the sources, by absolute location."""

    def __init__(self, table: pa.Table | None = None) -> None:
        self.latest: dict[str, SourceState] = {}
        # A refused state, such as a half-written file, does not hide the one before it.
        self.ingested: dict[str, SourceState] = {}
        self._replaced: dict[str, list[SourceState]] = {}  # The states before the latest.
        columns = [] if table is None else [listed(table[n]) for n in TABLES["sources"].names]
        for row in zip(*columns, strict=True):
            self.add(SourceState(*row))

    def add(self, state: SourceState) -> None:
        location = state.location
        if location in self.latest:
            self._replaced.setdefault(location, []).append(self.latest[location])
        self.latest[location] = state
        if state.status == "ingested":
            self.ingested[location] = state
        elif state.status in LEFT:
            self.ingested.pop(location, None)

    def ever_held(self, locations: Iterable[str]) -> Ints:
        """The ids that the sources at these locations hold, or once held."""
        known = [location for location in locations if location in self.latest]
        states = [s for each in known for s in (*self._replaced.get(each, ()), self.latest[each])]
        runs = {tuple(ids) for state in states for ids in (state.episodes, state.former or ())}
        return np.unique(from_runs(chain.from_iterable(runs)))

    def edits(self) -> Iterator[tuple[SourceState, StoreEdits]]:
        """The sources that are edited stores, each with its edits."""
        return ((state, edits) for state in self.ingested.values() if (edits := state.edits))

    def outdated(self) -> list[str]:
        """The locations that have more states than `needed` gives."""
        return [
            location
            for location, states in self._replaced.items()
            if len(states) > 1 or states[0] is not self.ingested.get(location)
        ]

    def needed(self, location: str, forgotten: Ints) -> list[SourceState]:
        """A location's states in one or two, so that the ledger does not grow with each run.

        The `forgotten` ids have been replaced by others, and need not be remembered.
        """
        latest = self.latest[location]
        holder = self.ingested.get(location, latest)
        if location in self._replaced:
            dropped = np.union1d(from_runs(holder.episodes), forgotten)
            former = as_runs(np.setdiff1d(self.ever_held([location]), dropped))
            return [replace(holder, former=former), *([] if holder is latest else [latest])]
        return [latest]
