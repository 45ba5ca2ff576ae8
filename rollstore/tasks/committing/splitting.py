"""Giving new episodes their splits, so that none strays from its copies or its earlier self."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from rollstore.storage.catalog.tables import with_column

# An episode's split key and, if it has none, the split that its recipe fixed.
_Rule = tuple[int | None, str | None]


def inherit_splits(
    added: pa.Table, stored: pa.Table, survivors: pa.Table, heirs: Mapping[int, int]
) -> pa.Table:
    """A copy follows the first copy. Failing that, an episode follows the one that it replaces."""
    kin = survivors.filter(pc.is_in(survivors["digest"], added["digest"].combine_chunks()))
    if not heirs and not len(kin) and pc.count_distinct(added["digest"]).as_py() == len(added):
        return added
    earlier = stored.filter(pc.is_in(stored["id"], pa.array(list(heirs.values()), pa.int64())))
    by_id = dict(zip(earlier["id"].to_pylist(), _rules(earlier), strict=True))
    by_digest = dict(zip(kin["digest"].to_pylist(), _rules(kin), strict=True))
    ids, digests = added["id"].to_pylist(), added["digest"].to_pylist()
    for episode, digest in zip(ids, digests, strict=True):
        # One that grew and was read under a new recipe in the same run has two forebears.
        parent = heirs.get(episode, -1)
        if (rule := by_id.get(parent) or by_id.get(heirs.get(parent, -1))) is not None:
            by_digest.setdefault(digest, rule)
    rules = [by_digest.setdefault(d, own) for d, own in zip(digests, _rules(added), strict=True)]
    keys, labels = zip(*rules, strict=True)
    added = with_column(added, "split_key", pa.array(keys, pa.uint64()))
    return with_column(added, "split", pa.array(labels, pa.string()))


def _rules(table: pa.Table) -> list[_Rule]:
    return list(zip(table["split_key"].to_pylist(), table["split"].to_pylist(), strict=True))
