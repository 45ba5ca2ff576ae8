"""The change that points episodes to new copies of their values."""

import json
from collections.abc import Collection, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from rollstore.storage.catalog.tables import place_columns, places_of, with_column
from rollstore.storage.commit import Change
from rollstore.storage.parts.part import PartInfo, Place
from rollstore.storage.snapshot import Snapshot

Moves = dict[Place, Place]


def relocation(
    operation: str,
    moves: Moves,
    written: list[PartInfo],
    undone: Mapping[Place, Collection[str]],
    head: Snapshot,
) -> Change | None:
    """`undone` names, for some of the old places, the derivations that the new ones lack.

    It applies to any newer version too, so a lost race costs no rewriting.
    """
    old_parts = pa.array({place.part for place in moves}, pa.string())

    def edit(table: pa.Table) -> pa.Table:
        if not pc.any(pc.is_in(table["part"], old_parts)).as_py():
            return table
        old = places_of(table)
        if undone:
            rows = zip(table["derived"].to_pylist(), old, strict=True)
            derived = [_without(text, undone[at]) if at in undone else text for text, at in rows]
            table = with_column(table, "derived", pa.array(derived, pa.string()))
        for name, column in place_columns([moves.get(place, place) for place in old]).items():
            table = with_column(table, name, pa.array(column))
        return table

    used = set(edit(head.table("episodes"))["part"].unique().to_pylist())
    if used.isdisjoint(part.name for part in written):
        return None
    return Change.of(head, operation, edit={"episodes": edit}, parts=written)


def _without(derived: str, names: Collection[str]) -> str | None:
    kept = {name: values for name, values in json.loads(derived).items() if name not in names}
    return json.dumps(kept) if kept else None
