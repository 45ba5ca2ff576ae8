"""The ledger: every state in which a source was seen, and the episodes that it held then."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.episode import ranges
from rollstore.storage.catalog.tables import TABLES
from rollstore.summary import RowCounts

# The statuses of a place where a source no longer is.
LEFT = ("moved", "deleted")


class Outcome(TypedDict):
    """What a source's reading gave, as its run's summary told it."""

    rows: RowCounts
    warnings: list[str]


@dataclass
class SourceState:
    """Never changed. It is not frozen, because that makes a large ledger slow to read."""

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
    partial: Sequence[int] = ()  # The ids of which it held only a piece.
    outcome: str | None = None  # An `Outcome` as JSON, if it was ingested.

    @property
    def location(self) -> str:
        return location_of(self.root, self.path)

    @property
    def ids(self) -> list[int]:
        return from_runs(self.episodes)


def location_of(root: str, path: str) -> str:
    """`os.path.join`, at a fifth of its cost."""
    plain = root and root[-1] != "/" and path[:1] != "/"
    return f"{root}/{path}" if plain else os.path.join(root, path)


def from_runs(runs: Sequence[int]) -> list[int]:
    values = np.array(runs, np.int64)
    return list(ranges(values[0::2], values[1::2]).tolist())


def as_runs(ids: Sequence[int]) -> list[int]:
    """Run-length form, so that a log that keeps growing adds little to the ledger."""
    values = np.array(ids, np.int64)
    firsts = np.flatnonzero(np.diff(values, prepend=-2) != 1)
    runs = np.stack([values[firsts], np.diff(firsts, append=len(values))], axis=1)
    return list(runs.reshape(-1).tolist())


def states_to_table(states: Iterable[SourceState]) -> pa.Table:
    return pa.Table.from_pylist([vars(state) for state in states], TABLES["sources"])


class Ledger:
    """The states of each source, oldest first, looked up by absolute location."""

    def __init__(self, table: pa.Table | None = None) -> None:
        self.latest: dict[str, SourceState] = {}
        self.ingested: dict[str, list[SourceState]] = {}
        self.states: list[SourceState] = []  # All of them, also from before a move.
        columns = [] if table is None else [_listed(table[n]) for n in TABLES["sources"].names]
        for row in zip(*columns, strict=True):
            self.add(SourceState(*row))

    def add(self, state: SourceState) -> None:
        location = state.location
        self.states.append(state)
        self.latest[location] = state
        if state.status == "ingested":
            self.ingested.setdefault(location, []).append(state)
        elif state.status in LEFT:
            self.ingested.pop(location, None)

    def last_ingested(self, location: str) -> SourceState | None:
        """A refused state, such as a half-written file, does not hide the one before it."""
        states = self.ingested.get(location)
        return states[-1] if states else None


def _listed(column: pa.ChunkedArray) -> list[Any]:
    """`to_pylist`, without a detour through an Arrow scalar for each value."""
    if not pa.types.is_list(column.type):
        return list(column.to_numpy().tolist())
    values = tuple(pc.list_flatten(column).to_numpy().tolist())
    ends = np.cumsum(pc.list_value_length(column).to_numpy()).tolist()
    return [values[start:stop] for start, stop in pairwise([0, *ends])]
