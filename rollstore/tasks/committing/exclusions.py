"""Keeping an excluded episode out when it comes back under a new id."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from rollstore.storage.catalog.tables import with_column

_COMPARED = ["id", "digest", "source_row", "length", "excluded"]


class Succession(NamedTuple):
    heirs: dict[int, int]  # A new id -> the one whose split it keeps.
    rereads: dict[int, Collection[int]]  # A superseded id -> all that its source holds now.


def inherit_exclusions(
    added: pa.Table, stored: pa.Table, succession: Succession
) -> tuple[pa.Table, set[int]]:
    """A copy is excluded too, and so is what takes an excluded episode's place: its longer self,
    or else whatever a new recipe makes of its rows. Also gives those that have no successor."""
    heirs, marks = succession.heirs, list[str | None]([None] * len(added))
    excluded = stored.select(_COMPARED).filter(stored["excluded"].is_valid()).to_pylist()
    new = added.select(_COMPARED[:-1]).to_pylist() if excluded else []
    by_id: Mapping[int, dict[str, Any]] = {old["id"]: old for old in excluded}
    by_digest, childless = {old["digest"]: old for old in excluded}, set(by_id)
    for i, row in enumerate(new):
        parent = heirs.get(row["id"], -1)
        old = by_id.get(parent) or by_id.get(heirs.get(parent, -1)) or by_digest.get(row["digest"])
        if old is not None:
            marks[i] = old["excluded"]
            childless.discard(old["id"])
    for old in [by_id[each] for each in childless & succession.rereads.keys()]:
        kin = set(succession.rereads[old["id"]])
        for i, row in enumerate(new):
            apart = row["source_row"] - old["source_row"]
            if row["id"] in kin and -row["length"] < apart < old["length"]:
                marks[i] = old["excluded"]
                childless.discard(old["id"])
    return with_column(added, "excluded", pa.array(marks, pa.string())), childless
