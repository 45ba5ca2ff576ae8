"""What a new reading may do to a store: change its schema, but never mix two or lose episodes."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from rollstore.episode import Schema, Signature, schema_difference
from rollstore.errors import RecipeError, StoreError, listing
from rollstore.logs.findings import Findings
from rollstore.storage.catalog.ledger import SourceState
from rollstore.storage.snapshot import Snapshot, stored_recipe
from rollstore.summary import explain
from rollstore.tasks.committing.field_edits import edited_schema
from rollstore.tasks.committing.schema import majority_schema
from rollstore.tasks.plan import Plan
from rollstore.tasks.sources.strays import is_text
from rollstore.tasks.worker import Reading

_NOTHING = "Nothing was committed."


def next_schema(
    plan: Plan, head: Snapshot, readings: list[Reading], signatures: Mapping[str, Signature]
) -> Schema:
    """The next version's schema: the store's own, unless its logs are now read as another."""
    schema = head.manifest.schema
    read = [reading for reading in readings if reading.episodes is not None]
    if not schema:
        # Text beside other logs is often an export of them, which has lost their dtypes.
        binary = (each.episodes for each in read if not is_text(each.state.path))
        everything = (each.episodes for each in read)
        return majority_schema(binary, signatures) or majority_schema(everything, signatures)
    if plan.recipe == stored_recipe(head) and not any(reading.reread for reading in read):
        return schema
    again: list[pa.Table] = []
    for reading in read:
        state = next(iter(reading.same_as), plan.ledger.ingested.get(reading.state.location))
        differs = (
            state and state.episodes and (reading.reread or state.recipe != reading.state.recipe)
        )
        if differs or reading.state.location in plan.absorbed:
            again.append(reading.episodes)

    def has_schema(episodes: pa.Table) -> bool:
        names = episodes["part"].unique().to_pylist()
        return any(signatures[name].core == schema for name in names)

    # A new file may hold stored episodes too, and the old recipe's reading shows that it is alike.
    again = again or [r.episodes for r in read if r.catch_up and has_schema(r.catch_up.episodes)]
    if not again:
        return schema if plan.recipe == stored_recipe(head) else edited_schema(plan, head)
    if any(map(has_schema, again)):
        return schema
    return majority_schema(again, signatures) or schema


def refuse_if_raced(plan: Plan, head: Snapshot) -> None:
    if head.manifest.version != plan.base.manifest.version:
        now, before = stored_recipe(head), stored_recipe(plan.base)
        if now not in (plan.recipe, before):
            raise StoreError(
                f"Another run gave the store at {head.backend.location} a different recipe while "
                f"this one was reading. {_NOTHING} Run again."
            )


def refuse_if_lost(head: Snapshot, previous: SourceState, findings: Findings) -> None:
    """Refuse a recipe that loses episodes to a clash of schemas. Bounds remove them on purpose."""
    before = head.table("quarantine")
    known = set(before.filter(pc.equal(before["source"], previous.path))["start"].to_pylist())
    for entry in findings.quarantine:
        if entry["check"] == "schema" and entry["start"] not in known:
            raise RecipeError(
                f"The new reading would lose stored episodes. {explain(entry)}. {_NOTHING} "
                "Make the recipe give every source the same fields, or ingest into a new store."
            )


def refuse_if_mixed(
    head: Snapshot, schema: Schema, episodes: pa.Table, signatures: Mapping[str, Signature]
) -> None:
    """`episodes` are all those of the next version."""
    if len(head.table("episodes")) and not len(episodes):
        raise RecipeError(
            f"This run would leave the store with no episodes. {_NOTHING} "
            "`rollstore inspect --recipe` shows why they fail."
        )
    used = episodes["part"].unique().to_pylist()
    odd = [name for name in used if signatures[name].core != schema]
    if odd and (difference := schema_difference(signatures[odd[0]].core, schema)):
        field, old, new = difference
        sources = episodes["source"].filter(pc.is_in(episodes["part"], pa.array(odd)))
        raise RecipeError(
            f"The new reading changes '{field}' from {old} to {new}, but {len(sources):,} stored "
            f"episodes from {listing(sources.unique().to_pylist(), 3)} cannot be read "
            f"again with it. {_NOTHING} Restore those sources and name them in the run, or ingest "
            "into a new store."
        )
