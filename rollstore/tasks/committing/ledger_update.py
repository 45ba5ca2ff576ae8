"""Keeping the ledger right while a run's sources are recorded, also after a lost race."""

from dataclasses import replace

from rollstore.storage.backends import is_remote
from rollstore.storage.catalog.ledger import Ledger, SourceState
from rollstore.storage.snapshot import Snapshot
from rollstore.tasks.plan import Plan, is_intact


class LedgerUpdate:
    """The ledger of the version being made, and the states that this run adds to it."""

    def __init__(self, plan: Plan, head: Snapshot) -> None:
        self.ledger = Ledger(head.table("sources"))
        self.states: list[SourceState] = []  # To be appended.
        self._planned = plan.ledger
        self._at_head = dict(self.ledger.latest)
        self._paths = {state.path for state in self._at_head.values()}
        self._moved_from: set[str] = set()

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
        if self.ledger.last_ingested(old.location) == old:
            self.note(replace(old, status="moved", episodes=(), partial=()))
        return old

    def ever_held(self, state: SourceState, previous: SourceState | None) -> set[int]:
        history = [
            s for s in self.ledger.ingested.get(state.location, []) if s.recipe == state.recipe
        ]
        return {episode for earlier in [*history, previous] if earlier for episode in earlier.ids}

    def still_held(self, ids: set[int]) -> set[int]:
        held: set[int] = set()
        for *_, state in self.ledger.ingested.values() if ids else ():
            if (its := ids.intersection(state.ids)) and is_intact(state):
                held |= its
        return held
