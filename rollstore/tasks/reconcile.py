"""Working out the next version from the workers' readings and the store's newest version.

This writes nothing and changes none of its inputs, so a writer that loses a race does it again.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace

import pyarrow as pa

from rollstore.episode import Schema
from rollstore.errors import RecipeError, StoreError, listing
from rollstore.storage.commit import Change
from rollstore.storage.ledger import Ledger, SourceState, as_runs
from rollstore.storage.part import PartInfo
from rollstore.storage.snapshot import Snapshot
from rollstore.summary import Summary
from rollstore.tasks.batch import Reading, Receipt
from rollstore.tasks.findings import Findings
from rollstore.tasks.plan import Plan, is_intact, stored_recipe
from rollstore.tasks.revision import Revision
from rollstore.tasks.roster import Admission, Roster
from rollstore.tasks.schema import conforming, majority_schema
from rollstore.tasks.tally import Tally
from rollstore.tasks.validate import schema_difference


def reconcile(plan: Plan, receipts: list[Receipt], head: Snapshot) -> tuple[Change | None, Summary]:
    """The change to commit, or None if there is nothing to record, and the run's summary."""
    if head.manifest.version != plan.base.manifest.version:
        _check_recipe_race(plan, head)
    readings = {r.state.location: r for receipt in receipts for r in receipt.readings}
    written = {part.name: part for receipt in receipts for part in receipt.parts}
    run = _Run(plan, head, readings, {**plan.base.parts, **head.parts, **written})
    for source in plan.sources:
        if source.verdict is None:
            run.record(readings[source.location])
        else:
            run.tally.source(source.path, *source.verdict)
    return run.conclude()


def _check_recipe_race(plan: Plan, head: Snapshot) -> None:
    now = stored_recipe(head)
    if now != plan.recipe and now != stored_recipe(plan.base):
        raise StoreError(
            f"Another run gave the store at {head.backend.location} a different recipe while this "
            "one was reading. Nothing was committed. Run again."
        )


class _Run:
    def __init__(
        self,
        plan: Plan,
        head: Snapshot,
        readings: Mapping[str, Reading],
        parts: Mapping[str, PartInfo],
    ) -> None:
        self._plan, self._head, self._parts = plan, head, parts
        self._ledger = Ledger(head.table("sources"))
        every = [each for r in readings.values() for each in (r.catch_up, r) if each is not None]
        tables = [r.episodes for r in every if r.episodes is not None]
        self._roster = Roster(head, parts, [d for t in tables for d in t["digest"].to_pylist()])
        self._schema = self._choose_schema([r for r in readings.values() if r.episodes is not None])
        self._revision = Revision(head, plan.recipe, parts)
        self._superseded: set[int] = set()
        self._claimed: set[int] = set()
        self.tally = Tally(head.manifest.version, self._roster.first_new_id)

    def record(self, reading: Reading) -> None:
        state = reading.state
        if self._overtaken(state):
            self.tally.source(state.path, "unchanged", "Another run ingested it first.")
            return
        if reading.episodes is not None:
            self._record_episodes(reading)
            self.tally.source(state.path, "ingested", None)
            return
        if reading.same_as is None:
            self.tally.source(
                state.path, "ignored" if state.status == "ignored" else "refused", state.reason
            )
        elif reading.same_as.location == state.location:
            self.tally.source(state.path, "unchanged", None)
        else:
            self.tally.source(state.path, "unchanged", f"It was moved from {reading.same_as.path}.")
        if reading.lasting:
            self._note(state)

    def conclude(self) -> tuple[Change | None, Summary]:
        retired = self._superseded - self._still_held()
        revision, roster = self._revision, self._roster
        revision.set_episodes(roster.additions, retired)
        self._check_survivors(revision.survivors)
        summary = self.tally.total(
            len(revision.added), {i for i in retired if i < roster.first_new_id}
        )
        summary["warnings"] += revision.warnings()
        return revision.change(self._schema, roster.next_id), summary

    def _overtaken(self, state: SourceState) -> bool:
        """Whether a racing writer has ingested this source, as it is now, since the plan."""
        latest = self._ledger.latest.get(state.location)
        if latest is None or latest == self._plan.ledger.latest.get(state.location):
            return False
        return latest.status == "ingested" and latest.recipe == state.recipe and is_intact(latest)

    def _record_episodes(self, reading: Reading) -> None:
        previous = reading.same_as or self._ledger.last_ingested(reading.state.location)
        caught_up: set[int] = set()
        if (earlier := reading.catch_up) is not None:
            found = conforming(
                earlier.episodes, self._head.manifest.schema, self._parts, Findings("")
            )
            admission, previous = self._admit(found, earlier.state, previous)
            caught_up = admission.superseded
        findings = deepcopy(reading.findings)
        found = conforming(reading.episodes, self._schema, self._parts, findings)
        admission, state = self._admit(found, reading.state, previous)
        self._claimed.update(admission.ids)
        self._note(state)
        self._revision.set_quarantine(state.path, findings.quarantine)
        lengths = found["length"].to_pylist()
        self.tally.episodes(findings, admission.ids, lengths, admission.superseded | caught_up)

    def _admit(
        self, found: pa.Table, state: SourceState, previous: SourceState | None
    ) -> tuple[Admission, SourceState]:
        reread = previous is not None and previous.digest == state.digest
        only = None
        if self._plan.recipe.duplicates == "keep":  # A source still never adds an episode twice.
            history = self._ledger.ingested.get(state.location, [])
            own = [s for s in history if s.recipe == state.recipe] + (
                [previous] if previous else []
            )
            only = {episode for earlier in own for episode in earlier.ids} - self._claimed
        admission = self._roster.admit(found, state.path, previous, reread=reread, only=only)
        self._superseded |= admission.superseded
        return admission, replace(state, episodes=as_runs(admission.ids), partial=admission.partial)

    def _note(self, state: SourceState) -> None:
        self._ledger.add(state)
        self._revision.states.append(state)

    def _choose_schema(self, readings: list[Reading]) -> Schema:
        """A store keeps its schema, unless a new recipe changes what its sources hold."""
        schema = self._head.manifest.schema
        if schema and self._plan.recipe.reading() != stored_recipe(self._head).reading():
            again = (r.episodes for r in readings if r.same_as or r.catch_up)
            return majority_schema(again, self._parts) or schema
        return schema or majority_schema((r.episodes for r in readings), self._parts)

    def _still_held(self) -> set[int]:
        held: set[int] = set()
        for *_, state in self._ledger.ingested.values() if self._superseded else ():
            if (its := self._superseded.intersection(state.ids)) and is_intact(state):
                held |= its
        return held

    def _check_survivors(self, survivors: pa.Table) -> None:
        difference = schema_difference(self._head.manifest.schema, self._schema)
        if difference and len(survivors):
            field, old, new = difference
            raise RecipeError(
                f"The new recipe changes '{field}' from {old} to {new}, but {len(survivors):,} "
                f"stored episodes from {listing(survivors['source'].unique().to_pylist(), 3)} "
                "cannot be read again with it. Nothing was committed. Restore those sources, or "
                "ingest into a new store."
            )
