"""Keeping an excluded episode out when it comes back under a new id."""

from collections.abc import Collection, Mapping

import pyarrow as pa

from rollstore.storage.catalog import with_column

_COMPARED = ["id", "digest", "source", "source_row", "length", "excluded"]


def inherit_exclusions(
    added: pa.Table, stored: pa.Table, retired: Collection[int], heirs: Mapping[int, int]
) -> pa.Table:
    """A copy is excluded too, and so is what takes an excluded episode's place: its longer self,
    or else whatever a new recipe makes of its rows."""
    marks: list[str | None] = [None] * len(added)
    excluded = stored.select(_COMPARED).filter(stored["excluded"].is_valid()).to_pylist()
    new = added.select(_COMPARED[:-1]).to_pylist() if excluded else []
    by_id, by_digest = ({old[key]: old for old in excluded} for key in ("id", "digest"))
    unclaimed = {old["id"] for old in excluded if old["id"] in retired}
    for i, row in enumerate(new):
        parent = heirs.get(row["id"], -1)
        old = by_id.get(parent) or by_id.get(heirs.get(parent, -1)) or by_digest.get(row["digest"])
        if old is not None:
            marks[i] = old["excluded"]
            unclaimed.discard(old["id"])
    for old in map(by_id.__getitem__, unclaimed):
        for i, row in enumerate(new):
            apart = row["source_row"] - old["source_row"]
            if row["source"] == old["source"] and -row["length"] < apart < old["length"]:
                marks[i] = old["excluded"]
    return with_column(added, "excluded", pa.array(marks, pa.string()))
