"""Working out the next version from the workers' readings and the store's newest version.

This changes none of its inputs, so a writer that loses a race does it again.
"""

import json
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace

import pyarrow as pa

from rollstore.errors import SourceError
from rollstore.garbage_collector import collector_paused
from rollstore.logs.findings import Findings
from rollstore.storage.catalog.ledger import READ_AGAIN, Outcome, SourceState, as_runs, held_ids
from rollstore.storage.commit import Change
from rollstore.storage.parts.part import PartInfo
from rollstore.storage.recordings.lookup import KnownTakes
from rollstore.storage.recordings.steps import StepReader
from rollstore.storage.recordings.takes import Take
from rollstore.storage.snapshot import Snapshot, stored_recipe
from rollstore.summary import Summary
from rollstore.tasks.committing import recipe_change
from rollstore.tasks.committing.catalog_update import CatalogUpdate
from rollstore.tasks.committing.field_edits import edit_stored_fields
from rollstore.tasks.committing.ledger_update import LedgerUpdate, holders
from rollstore.tasks.committing.merged_edits import MergedEdits
from rollstore.tasks.committing.mirroring import orphans
from rollstore.tasks.committing.mixed_fields import mixed_fields
from rollstore.tasks.committing.rereading import add_stored_catch_up
from rollstore.tasks.committing.run_parts import RunParts
from rollstore.tasks.committing.schema import conforming
from rollstore.tasks.committing.summarising import SummaryBuilder
from rollstore.tasks.matching.matcher import Matcher
from rollstore.tasks.matching.pool import Arrival, Pool, cut_short
from rollstore.tasks.matching.result import Result
from rollstore.tasks.matching.stitching import written_rows
from rollstore.tasks.matching.warnings import chance_repeats, clashing_splits, conflicts
from rollstore.tasks.plan import Plan, is_intact
from rollstore.tasks.sources.refusals import refusal_for
from rollstore.tasks.sources.source import Source
from rollstore.tasks.sources.strays import require_fit
from rollstore.tasks.worker import Reading, Receipt
from rollstore.tasks.write import EpisodeSink


@collector_paused()
def reconcile(
    plan: Plan, receipts: list[Receipt], head: Snapshot, written: list[PartInfo]
) -> tuple[Change | None, Summary]:
    """The change to commit, or None if there is nothing to record, and the run's summary.

    `written` are the run's parts. Any that this has to write are added to them.
    """
    recipe_change.refuse_if_raced(plan, head)
    if plan.is_idle and plan.recipe == stored_recipe(head):
        return None, _idle(plan, head)
    readings = {r.state.location: r for receipt in receipts for r in receipt.readings}
    run = _Run(plan, head, readings, RunParts(plan.base, head, written))
    for source in plan.sources:
        if source.verdict is None:
            run.record(source, readings[source.location])
        else:
            run.summary_builder.source(source.path, *source.verdict)
    return run.conclude()


def _idle(plan: Plan, head: Snapshot) -> Summary:
    summary_builder = SummaryBuilder(head.manifest.version)
    for source in plan.sources:
        assert source.verdict is not None
        summary_builder.source(source.path, *source.verdict)
    summary = summary_builder.total()
    summary["warnings"] += plan.warnings
    return summary


class _Run:
    def __init__(
        self, plan: Plan, head: Snapshot, readings: Mapping[str, Reading], parts: RunParts
    ) -> None:
        self._plan, self._head, self._parts = plan, head, parts
        self._signatures = parts.signatures()
        self._sources = LedgerUpdate(plan, head)
        ordered = [readings[source.location] for source in plan.sources if source.verdict is None]
        self._schema = recipe_change.next_schema(plan, head, ordered, self._signatures)
        self._arrivals: dict[Arrival, Findings] = {}
        self._reread: dict[Arrival, list[SourceState]] = {}  # With the states of the same bytes.
        self._edits = MergedEdits()
        self._carried: set[str] = set()
        self._warnings = list(plan.warnings)
        self.summary_builder = SummaryBuilder(head.manifest.version)

    def record(self, source: Source, reading: Reading) -> None:
        state = self._sources.named(reading.state)
        if self._sources.overtaken(state):
            self.summary_builder.source(state.path, "unchanged", "Another run ingested it first.")
            return
        same = self._sources.claim(state, reading.same_as)
        if reading.episodes is not None:
            try:
                self._record_episodes(source, replace(reading, state=state), same)
            except SourceError as error:  # The recipe refuses a source with another schema.
                status, reason, _ = refusal_for(source, error)
                self.record(source, Reading(replace(state, status=status, reason=reason)))
        elif same is not None:
            moved = same.location != state.location
            self.summary_builder.source(
                state.path, "unchanged", f"It was moved from {same.path}." if moved else None
            )
            where = {name: getattr(state, name) for name in ("root", "path", "size", "mtime_ns")}
            self._sources.note(replace(same, outcome=self._carried_over(same), **where))
        else:
            self.summary_builder.source(
                state.path, "ignored" if state.status == "ignored" else "refused", state.reason
            )
            if reading.lasting:
                self._sources.note(state)

    def conclude(self) -> tuple[Change | None, Summary]:
        plan, head, schema = self._plan, self._head, self._schema
        known = KnownTakes(head, cut_short(list(self._arrivals)))
        catalog = CatalogUpdate(head, plan.recipe, known)
        same_schema = schema == (head.manifest.schema or schema)
        swaps = renewed = going = 0
        read_again: set[int] = set()
        if self._arrivals:
            result = self._match(known)
            read_again = self._note_holdings(result, catalog)
            catalog.apply(result)
            catalog.remove(result.dropped, keep_excluded=same_schema)
            swaps, renewed, going = result.swaps, result.renewed, result.removed_count
        catalog.unite_splits()
        if plan.request.mirror:
            unheld, warnings = orphans(plan, head, self._sources, catalog.with_broken_files())
            catalog.remove(unheld, keep_excluded=True)
            self._warnings += warnings
        renewed += edit_stored_fields(plan, head, catalog, self._parts, read_again)
        if catalog.removed or not same_schema:
            recipe_change.refuse_if_mixed(
                head, schema, catalog.next_episodes(), self._parts.signatures()
            )
        if len(catalog.added):
            signatures = self._parts.signatures()
            self._warnings += mixed_fields(head, self._sources.ledger, catalog, signatures)
        summary = self.summary_builder.total(
            added=len(catalog.added) - swaps,
            replaced=swaps + renewed,
            removed=going - swaps + len(catalog.removed),
        )
        summary["warnings"] += [*self._warnings, *catalog.warnings()]
        return catalog.change(schema, self._sources, self._parts.unlisted()), summary

    def _carried_over(self, same: SourceState) -> str | None:
        """A file may have moved to two places at once. The second of them is a copy."""
        if same.location in self._carried and same.outcome:
            outcome: Outcome = json.loads(same.outcome)
            outcome["rows"]["duplicate"] += outcome["rows"]["kept"]
            outcome["rows"]["kept"] = 0
            return json.dumps(outcome)
        self._carried.add(same.location)
        return same.outcome

    def _record_episodes(self, source: Source, reading: Reading, same: SourceState | None) -> None:
        state = reading.state
        findings = deepcopy(reading.findings)
        findings.rename(state.path)
        found = conforming(reading.episodes, self._schema, self._signatures, findings)
        require_fit(source, len(found), findings)
        arrival = Arrival(state, found, same or self._sources.ledger.ingested.get(state.location))
        if (earlier := reading.catch_up) is not None:
            schema = self._head.manifest.schema
            found = conforming(earlier.episodes, schema, self._signatures, Findings(""))
            state = replace(state, recipe=earlier.state.recipe)
            arrival.catch_up = Arrival(state, found, arrival.previous)
        if reading.reread:
            self._note_rereading(arrival)
        replaces = arrival.catch_up or reading.reread
        if arrival.previous and arrival.previous.episodes and replaces:
            recipe_change.refuse_if_lost(self._head, arrival.previous, findings)
        self._edits.admit(arrival, findings.derived)
        self._arrivals[arrival] = findings
        self.summary_builder.source(state.path, "ingested", None)

    def _note_rereading(self, arrival: Arrival) -> None:
        """Make an arrival the successor of its own last state, and of any files that it absorbs."""
        own = [arrival.previous] if arrival.previous else []
        files = self._sources.absorb(self._plan.absorbed.get(arrival.state.location, ()))
        if own or files:
            self._reread[arrival] = [
                *([] if arrival.has_changed else own),
                *filter(is_intact, files),
            ]
        if files:
            arrival.previous = replace(
                own[0] if own else replace(arrival.state, recipe=files[0].recipe),
                episodes=[run for state in (*own, *files) for run in state.episodes],
                partial=[episode for state in (*own, *files) for episode in state.partial or ()],
            )

    def _match(self, known: KnownTakes) -> Result:
        """Match the found episodes, and point the other sources to what replaces theirs."""
        arrivals, reader = list(self._arrivals), StepReader(self._parts.logged)
        others = self._sources.others({arrival.state.location for arrival in arrivals})
        for arrival, intact in self._reread.items():
            add_stored_catch_up(arrival, intact, known, reader)
        pool = Pool(known, self._sources.ledger, arrivals)
        matcher = Matcher(pool, reader)
        matcher.match(arrivals)
        matcher.settle(arrivals, _still_given(list(matcher.succession.outdated), others))

        def write(take: Take) -> pa.Table:
            with self._parts.writing() as writer:
                return written_rows(
                    take, pool.table.rows, reader, EpisodeSink(self._head, writer).add
                )

        first_id = self._head.manifest.next_episode_id
        shared = held_ids(others if matcher.stored else [])
        result = Result(pool, matcher, known, arrivals, first_id, write, shared)
        going = {p.id: t for t in matcher.stored if t in matcher.succession.heirs for p in t.pieces}
        affected = holders(others, (episode for episode in going if episode is not None))
        for state in {s.location: s for states in affected.values() for s in states}.values():
            ids, partial, listed = [], set(state.partial).difference(going), set[Take]()
            for episode in state.ids:
                serving, lacking = [episode], list[int]()
                if episode in going:
                    serving, lacking = result.ids_serving(going[episode], listed)
                ids += serving
                partial.update(serving[:1] if episode in state.partial else (), lacking)
            lost = any(matcher.lost_values(going[each]) for each in state.partial if each in going)
            reader_name = READ_AGAIN if lost else state.reader
            self._sources.revise(
                state, episodes=as_runs(ids), partial=sorted(partial), reader=reader_name
            )
        self._warnings += conflicts(matcher)
        self._warnings += chance_repeats(matcher, pool, arrivals)
        split = self._plan.recipe.split
        self._warnings += clashing_splits(matcher, result, arrivals, split)
        self._warnings += self._edits.clashing_labels(result)
        self._warnings += self._edits.restore(matcher, result, known, others)
        return result

    def _note_holdings(self, result: Result, catalog: CatalogUpdate) -> set[int]:
        """Note what each source that was read holds. Gives the ids that they have read anew."""
        read_anew: set[int] = set()
        recipe_is_new = self._plan.recipe != stored_recipe(self._head)
        for arrival, findings in self._arrivals.items():
            ids, partial, kept, is_lacking = result.holding(arrival)
            lengths = arrival.found["length"].to_numpy()
            outcome = self.summary_builder.episodes(findings, lengths, kept)
            state = replace(arrival.state, episodes=as_runs(ids), partial=partial)
            if is_lacking:
                state = replace(state, reader=READ_AGAIN)
            state = state.with_outcome(outcome, self._edits.of.get(arrival))
            if arrival not in self._reread or not self._sources.says_nothing_new(state):
                self._sources.note(state)
            catalog.set_quarantine(state.path, findings.quarantine)
            if recipe_is_new:
                read_anew.update(result.ids_given_whole(arrival))
        return read_anew


def _still_given(takes: list[Take], states: list[SourceState]) -> set[Take]:
    """Those of the takes that one of these sources gave whole, and has not changed since."""
    firsts = {take.pieces[0].id: take for take in takes}
    by_id = holders(states, (episode for episode in firsts if episode is not None))
    return {
        firsts[episode]
        for episode, theirs in by_id.items()
        if any(episode not in state.partial and is_intact(state) for state in theirs)
    }
