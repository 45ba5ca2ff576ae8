"""Turning the outcome of an ingestion into a change to the catalog's tables.

A run that only adds episodes reads next to nothing of the episodes table, however large that is.
"""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from rollstore.episode import SPLITS, Schema
from rollstore.recipe import Recipe
from rollstore.storage.catalog.ledger import SourceState, states_to_table
from rollstore.storage.catalog.meta_columns import concat
from rollstore.storage.catalog.splits import label_splits
from rollstore.storage.catalog.tables import META, TABLES, Edit, read_table, without
from rollstore.storage.commit import Change
from rollstore.storage.parts.part import PartInfo
from rollstore.storage.snapshot import Snapshot, stored_recipe
from rollstore.summary import Quarantined
from rollstore.tasks.committing.exclusions import Succession, inherit_exclusions
from rollstore.tasks.committing.splitting import inherit_splits


class CatalogUpdate:
    def __init__(self, head: Snapshot, recipe: Recipe, parts: Mapping[str, PartInfo]) -> None:
        self.added = TABLES["episodes"].empty_table()
        self._head, self._recipe, self._parts = head, recipe, parts
        self._resplit = recipe.split != stored_recipe(head).split
        self._retired: set[int] = set()
        self._quarantine: dict[str, list[Quarantined]] = {}

    def survivors(self) -> pa.Table:
        return self._edit_episodes(self._head.table("episodes"))

    def set_quarantine(self, source: str, entries: list[Quarantined]) -> None:
        self._quarantine[source] = entries

    def set_episodes(
        self, additions: list[pa.Table], retired: set[int], succession: Succession, schema: Schema
    ) -> set[int]:
        """Returns the ids that the store had, and now has not."""
        head = self._head
        added = without(concat([self.added, *additions]), "id", retired)
        if retired or succession.heirs or succession.rereads:
            stored = head.table("episodes")
        else:  # Only copies of the new episodes matter.
            stored = head.with_digests(added["digest"])
        added, childless = inherit_exclusions(added, stored, succession)
        # Such a one keeps its row, so that it is still excluded if a later recipe lets it back.
        self._retired = retired = retired - childless if schema == head.manifest.schema else retired
        if len(added):
            added = inherit_splits(added, stored, self._edit_episodes(stored), succession.heirs)
            meta = [name for name in added.column_names if name.startswith(META)]
            labelled = label_splits(added, self._recipe.split)
            self.added = labelled.select([*TABLES["episodes"].names, *meta])
        return retired.intersection(stored["id"].to_numpy().tolist()) if retired else set()

    def warnings(self) -> list[str]:
        if (
            not (len(self.added) or self._resplit)
            or self._recipe.checks.get("empty_split") == "off"
        ):
            return []
        shares = zip(SPLITS, self._recipe.split.fractions, strict=True)
        wanted, present = [split for split, share in shares if share], set[str]()
        for table in self._pieces():
            present.update(table["split"].unique().to_pylist())
            if present.issuperset(wanted):
                break
        return [
            f"The {split} split is empty. Add episodes, or raise split.{split} in a recipe."
            for split in wanted
            if present and split not in present
        ]

    def change(
        self, schema: Schema, next_episode_id: int, states: list[SourceState]
    ) -> Change | None:
        """None if there is nothing to record. A stray file alone is not worth a version."""
        settings = self._recipe.settings()
        same = settings == self._head.manifest.recipe and not self._retired
        if same and all(state.status == "ignored" for state in states):
            return None
        self._quarantine |= {state.path: [] for state in states if state.status == "deleted"}
        entries = [entry for entries in self._quarantine.values() for entry in entries]
        append = {
            "episodes": self.added,
            "sources": states_to_table(states),
            "quarantine": pa.Table.from_pylist(entries, TABLES["quarantine"]),
        }
        edit: dict[str, Edit] = {"quarantine": lambda t: without(t, "source", self._quarantine)}
        if self._retired or self._resplit:
            edit["episodes"] = self._edit_episodes
        unlisted = [part for name, part in self._parts.items() if name not in self._head.parts]
        return Change("ingest", schema, settings, next_episode_id, append, edit, unlisted)

    def _pieces(self) -> Iterator[pa.Table]:
        """The next version's episodes, with the smallest files first."""
        yield self.added
        for file in sorted(self._head.manifest.catalog.get("episodes", []), key=lambda f: f.rows):
            yield self._edit_episodes(read_table(self._head.backend, "episodes", [file]))

    def _edit_episodes(self, episodes: pa.Table) -> pa.Table:
        episodes = without(episodes, "id", self._retired)
        return label_splits(episodes, self._recipe.split) if self._resplit else episodes
