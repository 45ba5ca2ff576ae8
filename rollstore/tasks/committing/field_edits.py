"""Applying a new recipe's drop, rename and cast to the episodes that no source can give again."""

from collections import defaultdict
from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rollstore.episode import FLAGS, Episodes, Field, Schema, Values, is_core
from rollstore.errors import RecipeError, SourceError
from rollstore.logs.cutting.field_settings import (
    Edited,
    cast_rows,
    edited_fields,
    renamed,
    require_castable,
)
from rollstore.logs.layouts.helpers.columns import matches_any
from rollstore.progress import meter
from rollstore.recipe import FieldSettings, recipe_of
from rollstore.storage.catalog.digests import content_columns, digests
from rollstore.storage.catalog.tables import META, TABLES, place_columns, places_of, tuples
from rollstore.storage.catalog.take_hashes import TakeHasher
from rollstore.storage.parts.blocks import layered_blocks
from rollstore.storage.snapshot import Snapshot, stored_recipe
from rollstore.tasks.committing.catalog_update import CatalogUpdate
from rollstore.tasks.committing.run_parts import RunParts
from rollstore.tasks.plan import Plan


class _Edit(NamedTuple):
    """From the `fields` settings that an episode was stored with, to new ones."""

    old: FieldSettings
    new: FieldSettings

    def of(self, fields: Schema) -> dict[str, Edited]:
        """The old names are given back first, because settings go by those."""
        back = {new: old for old, new in self.old.rename.items()}
        stored = {renamed(name, back): name for name in fields if name not in FLAGS}
        edited = {stored[name]: each for name, each in edited_fields(stored, self.new).items()}
        return edited | {name: Edited(name, None) for name in FLAGS if name in fields}

    def schema(self, fields: Schema) -> dict[str, Field]:
        return {
            new: Field(dtype or fields[name].dtype, fields[name].shape)
            for name, (new, dtype) in self.of(fields).items()
        }

    def episodes(self, block: Episodes) -> Episodes:
        edited = self.of(block.signature.fields)

        def apply(arrays: dict[str, Values]) -> dict[str, Values]:
            return {edited[n].name: _cast(*edited[n], v) for n, v in arrays.items() if n in edited}

        schema = self.schema(block.signature.fields)
        return Episodes(block.lengths, apply(dict(block.data)), apply(dict(block.final)), schema)


def edited_schema(plan: Plan, head: Snapshot) -> Schema:
    """The store's schema under the run's recipe, if no log is there to show it."""
    files = head.manifest.catalog.get("episodes", [])
    if not files:
        return head.manifest.schema
    first = head.file_rows("episodes", files[-1]).slice(0, 1)
    [(source, part)] = tuples(first, "source", "part")
    try:
        fields = _Edits(plan, head).of(source).schema(head.part(part).logged.info.signature.fields)
    except SourceError as error:
        raise _refusal(source, error) from None
    return {name: field for name, field in fields.items() if is_core(name)}


def edit_stored_fields(
    plan: Plan, head: Snapshot, catalog: CatalogUpdate, parts: RunParts, read_anew: Collection[int]
) -> int:
    """Rewrite the episodes that the recipe changes, but for those `read_anew`. They keep their ids.

    Returns how many of them the store had.
    """
    if plan.recipe == stored_recipe(head) or not head.manifest.schema:
        return 0
    edits, rows = _Edits(plan, head), catalog.next_episodes()
    rows = rows.filter(~np.isin(rows["id"].to_numpy(), list(read_anew)))
    rows = rows.sort_by([("take", "ascending"), ("take_offset", "ascending")])
    by_source = defaultdict(list)
    for number, source in enumerate(rows["source"].to_pylist()):
        by_source[source].append(number)
    by_edit: dict[tuple[str, ...], list[int]] = defaultdict(list)
    changed: set[int] = set()
    for source, numbers in by_source.items():
        if (edit := edits.of(source)).old != edit.new:
            by_edit[edits.key(source)] += numbers
    for numbers in by_edit.values():
        theirs = rows.take(sorted(numbers))
        source = theirs["source"][0].as_py()
        try:
            changes = [*_rewritten(theirs, edits.of(source), parts)]
        except SourceError as error:
            raise _refusal(source, error) from None
        for each in [*changes, *_without_dropped_meta(theirs, edits.of(source).new)]:
            catalog.rewrite(each)
            changed.update(each["id"].to_pylist())
    return sum(episode < head.manifest.next_episode_id for episode in changed)


class _Edits:
    """The edit that each source's stored episodes need."""

    def __init__(self, plan: Plan, head: Snapshot) -> None:
        self._roots = {state.path: state.root for state in plan.ledger.latest.values()}
        self._readings = stored_recipe(head).readings(), plan.recipe.readings()

    def key(self, source: str) -> tuple[str, ...]:
        return tuple(reading(self._roots.get(source, ""), source) for reading in self._readings)

    def of(self, source: str) -> _Edit:
        return _Edit(*(recipe_of(reading).fields for reading in self.key(source)))


def _rewritten(rows: pa.Table, edit: _Edit, parts: RunParts) -> list[pa.Table]:
    """Write the takes anew whose fields the edit changes, and give the changes to their rows."""

    @cache
    def changes(part: str) -> bool:
        fields = parts.logged(part).info.signature.fields
        edited = edit.of(fields)
        return edit.schema(fields) != fields or any(n != each.name for n, each in edited.items())

    rows = rows.filter(pa.array(map(changes, rows["part"].to_pylist()), pa.bool_()))
    if not len(rows):
        return []
    takes = rows["take"].to_numpy()
    continues = np.append(False, takes[1:] == takes[:-1])
    columns: dict[str, list[Any]] = defaultdict(list)
    hasher = TakeHasher()
    meter().begin("Rewriting", len(rows))
    with parts.writing() as writer:
        for which, logged, layers in layered_blocks(parts.open, places_of(rows)):
            episodes = edit.episodes(logged)
            found = place_columns(writer.append(episodes, layers))
            found |= content_columns(episodes, digests(episodes))
            if any("reward" in layer.data for layer in layers.values()):
                found["return"] = rows["return"][which].to_pylist()
            for name, values in found.items():
                columns[name] += values
            hasher.add(episodes, continues[which] if continues.any() else None)
            meter().advance(len(episodes))
    new = {"id": rows["id"], **columns, **hasher.columns()}
    return [pa.table(new, pa.schema(map(TABLES["episodes"].field, new)))]


def _without_dropped_meta(rows: pa.Table, settings: FieldSettings) -> list[pa.Table]:
    dropped = [
        name
        for name in rows.column_names
        if name.startswith(META) and matches_any(name.removeprefix(META), settings.drop)
    ]
    having = [rows["id"].filter(rows[name].is_valid()) for name in dropped]
    return [
        pa.table({"id": ids, name: pa.nulls(len(ids))})
        for name, ids in zip(dropped, having, strict=True)
        if len(ids)
    ]


def _cast(name: str, dtype: str | None, rows: Values) -> Values:
    if dtype is None:
        return rows
    require_castable(name, rows.dtype)
    cast = cast_rows(name, dtype, rows)
    if (np.isinf(cast) != np.isinf(rows)).any():
        raise SourceError(f"'{name}' holds numbers too large for {dtype}. Correct fields.cast.")
    return cast


def _refusal(source: str, error: SourceError) -> RecipeError:
    return RecipeError(
        f"The recipe does not fit the stored episodes of {source}. {error} Nothing was committed."
    )
