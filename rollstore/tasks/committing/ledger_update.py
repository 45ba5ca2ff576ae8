"""Keeping the ledger right while a run's sources are recorded, also after a lost race."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from rollstore.storage.backends import is_remote
from rollstore.storage.catalog.ledger import Ledger, SourceState, held_ids, states_to_table
from rollstore.storage.catalog.tables import Edit, without
from rollstore.storage.snapshot import Snapshot
from rollstore.tasks.plan import Plan, is_intact


class LedgerUpdate:
    """The ledger of the version being made, and the states that this run adds to it."""

    def __init__(self, plan: Plan, head: Snapshot) -> None:
        self.ledger = Ledger(head.table("sources"))
        self.states: list[SourceState] = []  # Those that this run has noted.
        self._planned = plan.ledger
        self._at_head = dict(self.ledger.latest)
        self._paths = {state.path for state in self._at_head.values()}
        self._moved_from: set[str] = set()
        self._absorbed: list[SourceState] = []

    def note(self, state: SourceState) -> None:
        self.ledger.add(state)
        self.states.append(state)

    def named(self, state: SourceState) -> SourceState:
        """The state under its final name. A racing writer may have named it, or taken its name."""
        if (known := self._at_head.get(state.location)) is not None:
            return replace(state, root=known.root, path=known.path)
        root = "" if is_remote(state.location) else "/"
        return (
            replace(state, root=root, path=state.location) if state.path in self._paths else state
        )

    def overtaken(self, state: SourceState) -> bool:
        """Whether a racing writer has ingested this source since the plan, and no older bytes."""
        latest = self._at_head.get(state.location)
        if latest is None or latest == self._planned.latest.get(state.location):
            return False
        fresher = is_intact(latest) or not is_intact(state)
        return latest.status == "ingested" and latest.recipe == state.recipe and fresher

    def claim(self, state: SourceState, same: list[SourceState]) -> SourceState | None:
        """Which of these earlier states with its bytes a source is. A move ends the old one."""
        if not same or same[0].location == state.location:
            return same[0] if same else None
        old = next((each for each in same if each.location not in self._moved_from), same[0])
        self._moved_from.add(old.location)
        if self.ledger.ingested.get(old.location) == old:
            self.note(replace(old, status="moved", episodes=(), partial=()))
        return old

    def absorb(self, locations: Iterable[str]) -> list[SourceState]:
        """End the sources that are now files of a folder source, and give their last states."""
        states = list(filter(None, map(self.ledger.ingested.get, locations)))
        for state in states:
            self.note(replace(state, status="moved", episodes=(), partial=()))
        self._absorbed += states
        return states

    def ended(self) -> list[SourceState]:
        """The sources that this run has found deleted, or has absorbed."""
        return [*self._absorbed, *(state for state in self.states if state.status == "deleted")]

    def says_nothing_new(self, state: SourceState) -> bool:
        """Whether the ledger has a source just so, except that its kept rows are now duplicates."""
        latest = self.ledger.latest.get(state.location)
        return latest is not None and _gist(latest) == _gist(state)

    def others(self, locations: Collection[str]) -> list[SourceState]:
        """How each source was last ingested, but for those at these locations."""
        return [state for place, state in self.ledger.ingested.items() if place not in locations]

    def revise(self, state: SourceState, **changes: Any) -> None:
        """Change what an earlier state holds. A refusal since then stays the latest word."""
        latest = self.ledger.latest[state.location]
        self.note(replace(state, **changes))
        if latest is not state:
            self.note(latest)

    def revision(self, forgotten: Collection[int]) -> tuple[pa.Table, Edit | None]:
        """What to append to the table of sources, and how to edit it.

        A source's new states take the place of its old ones. `forgotten` ids are gone for good.
        """
        ledger, ids = self.ledger, np.fromiter(forgotten, np.int64)
        locations = dict.fromkeys([*ledger.outdated(), *(state.location for state in self.states)])
        states = [state for location in locations for state in ledger.needed(location, ids)]
        paths = {self._at_head[place].path for place in locations if place in self._at_head}
        return states_to_table(states), (lambda t: without(t, "path", paths)) if paths else None


def _gist(state: SourceState) -> object:
    outcome = json.loads(state.outcome or "{}")
    if rows := outcome.get("rows"):
        rows["kept"] += rows.pop("duplicate")
    held = list(state.episodes), list(state.partial or ())
    bare = replace(state, episodes=(), partial=(), outcome=None, former=())
    return bare, held, outcome, state.former is None


def holders(states: list[SourceState], ids: Iterable[int]) -> dict[int, list[SourceState]]:
    """For each of the ids that some of these states hold, those states."""
    wanted, by_id = np.fromiter(ids, np.int64), defaultdict(list)
    if len(wanted):
        held = held_ids(states)
        owners = np.repeat(np.arange(len(states)), [sum(each.episodes[1::2]) for each in states])
        hits = np.isin(held, wanted)
        for episode, owner in zip(held[hits].tolist(), owners[hits].tolist(), strict=True):
            by_id[episode].append(states[owner])
    return by_id
