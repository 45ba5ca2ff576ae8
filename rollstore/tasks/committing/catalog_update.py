"""Turning the outcome of an ingestion into a change to the catalog's tables.

A run that only adds episodes reads next to nothing of the episodes table, however large that is.
"""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.episode import SPLITS, Schema
from rollstore.recipe import Recipe
from rollstore.storage.catalog.meta_columns import concat
from rollstore.storage.catalog.row_edits import updated
from rollstore.storage.catalog.splits import label_splits
from rollstore.storage.catalog.tables import TABLES, Edit, without
from rollstore.storage.commit import Change
from rollstore.storage.parts.part import PartInfo
from rollstore.storage.recordings.lookup import KnownTakes
from rollstore.storage.recordings.retiring import as_retired
from rollstore.storage.snapshot import Snapshot, stored_recipe
from rollstore.summary import Quarantined
from rollstore.tasks.committing.ledger_update import LedgerUpdate
from rollstore.tasks.matching.result import Result


class CatalogUpdate:
    """The rows that a run adds, changes and takes away."""

    def __init__(self, head: Snapshot, recipe: Recipe, known: KnownTakes) -> None:
        self.added = TABLES["episodes"].empty_table()
        self.next_id = head.manifest.next_episode_id
        self.removed: set[int] = set()  # Episodes that go with nothing in their place.
        self.replaced: set[int] = set()  # Stored or retired.
        self._head, self._recipe, self._known = head, recipe, known
        self._retired = TABLES["retired"].empty_table()
        self._changes: list[pa.Table] = []
        self._retired_changes: list[pa.Table] = []
        self._quarantine: dict[str, list[Quarantined]] = {}
        self._resplit = recipe.split != stored_recipe(head).split

    def apply(self, result: Result) -> None:
        self.added = label_splits(result.added, self._recipe.split)
        self._retired = as_retired(result.capped, capped=True)
        self.next_id, self.replaced = result.next_id, result.replaced
        for changes in result.changes:
            self._revise(changes)

    def unite_splits(self) -> None:
        """Under a new salt each recording gets one split, also one that this run has joined."""
        head, split = self._head, self._recipe.split
        if head.manifest.version and split.salt != stored_recipe(head).split.salt:
            retired = self._edited_retired(head.table("retired"))
            rows = concat([self.next_episodes(), retired, self._retired])
            changes = _one_split_each(rows.filter(rows["take_hash"].is_valid()))
            self._revise(changes)
            self.added = label_splits(updated(self.added, changes), split)
            self._retired = updated(self._retired, changes)

    def rewrite(self, changes: pa.Table) -> None:
        """Give some episodes, stored or added, other values in some columns."""
        self._changes.append(changes)
        self.added = updated(self.added, changes)

    def remove(self, ids: Collection[int], keep_excluded: bool) -> None:
        """Retire episodes. An excluded one can stay, to be restored or to know its log again."""
        if ids := set(ids) - self.replaced - self.removed:
            stored = self._known.episodes
            rows = self._edited(stored.filter(np.isin(stored["id"].to_numpy(), list(ids))))
            if keep_excluded:
                rows = rows.filter(rows["excluded"].is_null())
            self.removed.update(rows["id"].to_pylist())
            self._retired = concat([self._retired, as_retired(rows, capped=False)])

    def set_quarantine(self, source: str, entries: list[Quarantined]) -> None:
        self._quarantine[source] = entries

    def with_broken_files(self) -> set[str]:
        """The sources of which a file was set aside when they were last read."""
        stored = self._head.table("quarantine")
        before = set(stored["source"].filter(pc.equal(stored["check"], "file")).to_pylist())
        now = {
            e["source"] for each in self._quarantine.values() for e in each if e["check"] == "file"
        }
        return (before - self._quarantine.keys()) | now

    def next_episodes(self) -> pa.Table:
        """All the episodes of the next version."""
        return concat([self._edited(self._known.episodes), self.added])

    def warnings(self) -> list[str]:
        if (
            not (len(self.added) or self._resplit)
            or self._recipe.checks.get("empty_split") == "off"
        ):
            return []
        shares = zip(SPLITS, self._recipe.split.fractions, strict=True)
        wanted, present = [split for split, share in shares if share], set[str]()
        for table in self._next_files():
            present.update(table["split"].unique().to_pylist())
            if present.issuperset(wanted):
                break
        return [
            f"The {split} split is empty. Add episodes, or raise split.{split} in a recipe."
            for split in wanted
            if present and split not in present
        ]

    def change(
        self, schema: Schema, sources: LedgerUpdate, parts: Iterable[PartInfo]
    ) -> Change | None:
        """None if there is nothing to record. A stray file alone is not worth a version."""
        settings, states = self._recipe.settings(), sources.states
        same = settings == self._head.manifest.recipe and not (self.removed or self._changes)
        if same and all(state.status == "ignored" for state in states):
            return None
        if self._known.needs_upgrade:
            self._changes.insert(0, self._known.upgrades())
        self._quarantine |= {state.path: [] for state in sources.ended()}
        entries = [entry for entries in self._quarantine.values() for entry in entries]
        new_states, edit_sources = sources.revision(self.replaced)
        append = {
            "episodes": self.added,
            "retired": self._retired,
            "sources": new_states,
            "quarantine": pa.Table.from_pylist(entries, TABLES["quarantine"]),
        }
        edit: dict[str, Edit] = {"quarantine": lambda t: without(t, "source", self._quarantine)}
        if edit_sources:
            edit["sources"] = edit_sources
        if self.replaced or self.removed or self._changes or self._resplit:
            edit |= {"episodes": self._edited, "retired": self._edited_retired}
        return Change("ingest", schema, settings, self.next_id, append, edit, list(parts))

    def _revise(self, changes: pa.Table) -> None:
        if len(changes):
            self._changes.append(changes)
            columns = [name for name in changes.column_names if name in TABLES["retired"].names]
            self._retired_changes.append(changes.select(columns))

    def _next_files(self) -> Iterator[pa.Table]:
        """The next version's episodes, with the smallest files first."""
        yield self.added
        for file in sorted(self._head.manifest.catalog.get("episodes", []), key=lambda f: f.rows):
            yield self._edited(self._head.file_rows("episodes", file))

    def _edited(self, episodes: pa.Table) -> pa.Table:
        rows = without(without(episodes, "id", self.replaced), "id", self.removed)
        for changes in self._changes:
            rows = updated(rows, changes)
        if self._resplit or rows is not episodes:
            return label_splits(rows, self._recipe.split)
        return rows

    def _edited_retired(self, retired: pa.Table) -> pa.Table:
        rows = without(retired, "id", self.replaced)
        for changes in self._retired_changes:
            rows = updated(rows, changes)
        return rows


def _one_split_each(rows: pa.Table) -> pa.Table:
    """The changes that give each episode the split of the first one of its recording."""
    rows = rows.select(["id", "recording", "split_key", "split"]).sort_by("id")
    _, firsts, groups = np.unique(rows["recording"], return_index=True, return_inverse=True)
    later = firsts[groups] != np.arange(len(rows))
    rules = rows.select(["split_key", "split"]).take(firsts[groups][later])
    return rules.append_column("id", rows["id"].filter(later))
