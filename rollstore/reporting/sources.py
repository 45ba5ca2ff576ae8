"""The section on sources: where the rows went when each was last read."""

import heapq
import json
from collections import Counter
from dataclasses import dataclass
from itertools import chain
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.episode import ranges
from rollstore.logs.tree import natural_key
from rollstore.storage.catalog.ledger import LEFT, Ledger, Outcome, SourceState
from rollstore.storage.snapshot import Snapshot
from rollstore.summary import empty_summary

_LISTED = 200  # Rows in the table, which bounds the size of the page.
_UNREAD = Outcome(rows=empty_summary(None)["rows"], warnings=[])


@dataclass
class SourceRow:
    state: SourceState
    runs: tuple[int, ...]  # The ids that it held when it was last ingested.
    outcome: Outcome


@dataclass(frozen=True)
class SourcesSection:
    statuses: Counter[str]
    rows: dict[str, int]
    listed: list[SourceRow]
    other_episodes: int  # Those that no source's last reading accounts for.
    other_steps: int


def read_sources(snapshot: Snapshot) -> list[SourceRow]:
    """The ledger's current sources. A refused one keeps the outcome of its earlier reading."""
    ledger, sources = Ledger(snapshot.table("sources")), []
    for location, state in ledger.latest.items():
        if state.status not in LEFT:
            read = ledger.ingested.get(location, state)
            outcome = json.loads(read.outcome) if read.outcome else _UNREAD
            sources.append(SourceRow(state, tuple(read.episodes), outcome))
    return sorted(sources, key=lambda source: natural_key(source.state.path))


def sources_section(sources: list[SourceRow], episodes: pa.Table) -> SourcesSection:
    counts = [cast(dict[str, int], source.outcome["rows"]) for source in sources]
    runs = np.fromiter(chain.from_iterable(source.runs for source in sources), np.int64)
    held = np.isin(episodes["id"].to_numpy(), ranges(runs[0::2], runs[1::2]))
    others = episodes["length"].filter(~held)
    return SourcesSection(
        statuses=Counter(source.state.status for source in sources),
        rows={fate: sum(each[fate] for each in counts) for fate in _UNREAD["rows"]},
        listed=sources if len(sources) <= _LISTED else heapq.nlargest(_LISTED, sources, _priority),
        other_episodes=len(others),
        other_steps=pc.sum(others, min_count=0).as_py(),
    )


def _priority(source: SourceRow) -> tuple[int, bool, int]:
    """Rank sources for a full table: by quarantined rows, then refusal, then size."""
    rows = source.outcome["rows"]
    return rows["quarantined"], source.state.status == "refused", rows["read"]
