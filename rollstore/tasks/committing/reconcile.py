"""Working out the next version from the workers' readings and the store's newest version.

This writes nothing and changes none of its inputs, so a writer that loses a race does it again.
"""

import json
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace

import pyarrow as pa

from rollstore.errors import SourceError
from rollstore.logs.findings import Findings
from rollstore.recipe import recipe_of
from rollstore.storage.catalog.ledger import Outcome, SourceState, as_runs
from rollstore.storage.commit import Change
from rollstore.storage.parts.part import PartInfo
from rollstore.storage.snapshot import Snapshot, stored_recipe
from rollstore.summary import Summary
from rollstore.tasks.committing import recipe_change
from rollstore.tasks.committing.catalog_update import CatalogUpdate
from rollstore.tasks.committing.exclusions import Succession
from rollstore.tasks.committing.ledger_update import LedgerUpdate
from rollstore.tasks.committing.matching import Admission, Matcher
from rollstore.tasks.committing.mirroring import orphans
from rollstore.tasks.committing.schema import conforming
from rollstore.tasks.committing.summarising import SummaryBuilder
from rollstore.tasks.plan import Plan, collector_paused
from rollstore.tasks.worker import Reading, Receipt


def reconcile(plan: Plan, receipts: list[Receipt], head: Snapshot) -> tuple[Change | None, Summary]:
    """The change to commit, or None if there is nothing to record, and the run's summary."""
    recipe_change.refuse_if_raced(plan, head)
    if plan.is_idle and plan.recipe == stored_recipe(head):
        return None, _idle(plan, head)
    readings = {r.state.location: r for receipt in receipts for r in receipt.readings}
    written = {part.name: part for receipt in receipts for part in receipt.parts}
    run = _Run(plan, head, readings, {**plan.base.parts, **head.parts, **written})
    for source in plan.sources:
        if source.verdict is None:
            run.record(readings[source.location])
        else:
            run.summary_builder.source(source.path, *source.verdict)
    return run.conclude()


@collector_paused()
def _idle(plan: Plan, head: Snapshot) -> Summary:
    summary_builder = SummaryBuilder(head.manifest.version, head.manifest.next_episode_id)
    for source in plan.sources:
        assert source.verdict is not None
        summary_builder.source(source.path, *source.verdict)
    summary = summary_builder.total(0, set())
    summary["warnings"] += plan.warnings
    return summary


class _Run:
    def __init__(
        self,
        plan: Plan,
        head: Snapshot,
        readings: Mapping[str, Reading],
        parts: Mapping[str, PartInfo],
    ) -> None:
        self._plan, self._head = plan, head
        self._signatures = {name: part.signature for name, part in parts.items()}
        self._ledger_update = LedgerUpdate(plan, head)
        every = [each for r in readings.values() for each in (r.catch_up, r) if each is not None]
        self._matcher = Matcher(head, parts, [r.episodes for r in every if r.episodes is not None])
        ordered = [readings[source.location] for source in plan.sources if source.verdict is None]
        self._schema = recipe_change.next_schema(plan, head, ordered, self._signatures)
        self._catalog = CatalogUpdate(head, plan.recipe, parts)
        self._superseded: set[int] = set()
        self._claimed: set[int] = set()
        self._carried: set[str] = set()
        self._succession = Succession({}, {})
        self.summary_builder = SummaryBuilder(head.manifest.version, self._matcher.first_new_id)

    def record(self, reading: Reading) -> None:
        state = self._ledger_update.named(reading.state)
        if self._ledger_update.overtaken(state):
            self.summary_builder.source(state.path, "unchanged", "Another run ingested it first.")
            return
        same = self._ledger_update.claim(state, reading.same_as)
        if reading.episodes is not None:
            try:
                self._record_episodes(replace(reading, state=state), same)
            except SourceError as error:  # The recipe refuses a source with another schema.
                self.record(Reading(replace(state, status="refused", reason=str(error))))
        elif same is not None:
            moved = same.location != state.location
            self.summary_builder.source(
                state.path, "unchanged", f"It was moved from {same.path}." if moved else None
            )
            where = {name: getattr(state, name) for name in ("root", "path", "size", "mtime_ns")}
            self._ledger_update.note(replace(same, outcome=self._carried_over(same), **where))
        else:
            self.summary_builder.source(
                state.path, "ignored" if state.status == "ignored" else "refused", state.reason
            )
            if reading.lasting:
                self._ledger_update.note(state)

    def conclude(self) -> tuple[Change | None, Summary]:
        retired = self._superseded - self._ledger_update.still_held(self._superseded)
        warnings: list[str] = []
        if self._plan.request.mirror:
            unheld, warnings = orphans(self._plan, self._head, self._ledger_update)
            retired |= unheld
        catalog, schema = self._catalog, self._schema
        gone = catalog.set_episodes(self._matcher.additions, retired, self._succession, schema)
        if gone or (self._head.manifest.schema and schema != self._head.manifest.schema):
            recipe_change.refuse_if_mixed(self._head, schema, catalog.survivors(), catalog.added)
        summary = self.summary_builder.total(len(catalog.added), gone)
        summary["warnings"] += [*self._plan.warnings, *warnings, *catalog.warnings()]
        return catalog.change(
            self._schema, self._matcher.next_id, self._ledger_update.states
        ), summary

    def _carried_over(self, same: SourceState) -> str | None:
        """A file may have moved to two places at once. The second of them is a copy."""
        if same.location in self._carried and same.outcome:
            outcome: Outcome = json.loads(same.outcome)
            outcome["rows"]["duplicate"] += outcome["rows"]["kept"]
            outcome["rows"]["kept"] = 0
            return json.dumps(outcome)
        self._carried.add(same.location)
        return same.outcome

    def _record_episodes(self, reading: Reading, same: SourceState | None) -> None:
        state = reading.state
        findings = deepcopy(reading.findings)
        findings.rename(state.path)
        found = conforming(reading.episodes, self._schema, self._signatures, findings)
        previous = same or self._ledger_update.ledger.last_ingested(state.location)
        superseded: set[int] = set()
        if (earlier := reading.catch_up) is not None:
            old = conforming(
                earlier.episodes, self._head.manifest.schema, self._signatures, Findings("")
            )
            admission, previous = self._admit(
                old, replace(state, recipe=earlier.state.recipe), previous
            )
            superseded = admission.superseded
        admission, state = self._admit(found, state, previous)
        if previous is not None and previous.recipe != state.recipe and admission.superseded:
            recipe_change.refuse_if_lost(self._head, previous, findings)
        self._claimed.update(admission.ids)
        self._catalog.set_quarantine(state.path, findings.quarantine)
        self.summary_builder.source(state.path, "ingested", None)
        outcome = self.summary_builder.episodes(
            findings, admission.ids, found["length"].to_pylist(), admission.superseded | superseded
        )
        self._ledger_update.note(replace(state, outcome=json.dumps(outcome)))

    def _admit(
        self, found: pa.Table, state: SourceState, previous: SourceState | None
    ) -> tuple[Admission, SourceState]:
        only = None
        if self._plan.recipe.duplicates == "keep":  # A source still never adds an episode twice.
            only = self._ledger_update.ever_held(state, previous) - self._claimed
        if previous is None or previous.digest != state.digest:
            admission = self._matcher.admit(found, state.path, previous, only)
        else:
            # These settings change what the catalog says of an episode, and none of its values.
            old, new = recipe_of(previous.recipe), recipe_of(state.recipe)
            afresh = (old.split, old.fields.drop) != (new.split, new.fields.drop)
            admission = self._matcher.readmit(found, state.path, previous, only, afresh)
            admission = admission if old.split == new.split else admission._replace(heirs={})
        self._superseded |= admission.superseded
        self._succession.heirs.update(admission.heirs)
        self._succession.rereads.update(dict.fromkeys(admission.superseded, admission.ids))
        return admission, replace(state, episodes=as_runs(admission.ids), partial=admission.partial)
