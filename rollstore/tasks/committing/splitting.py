"""Giving new episodes their splits, so that none strays from its copies or its earlier self."""

import posixpath
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rollstore.episode import Episodes
from rollstore.errors import SourceError, listing
from rollstore.recipe import Split
from rollstore.storage.catalog import META, with_column
from rollstore.storage.digest import group_key, split_key, splits

# An episode's split key and, if it has none, the split that its recipe fixed.
_Rule = tuple[int | None, str | None]


def split_keys(
    episodes: Episodes, hashes: list[bytes], rule: Split, source: str, meta: Mapping[str, list[Any]]
) -> list[int | None]:
    """Of `meta`, only the group's column needs its values."""
    if rule.fixed:
        return [None] * len(episodes)
    if (group := rule.group) is None:
        return list(map(split_key, hashes))
    values: list[Any]
    if group in ("source", "folder"):
        values = [source if group == "source" else posixpath.dirname(source)] * len(episodes)
    elif group in episodes.data:
        values = episodes.data[group][episodes.starts].tolist()
    else:
        values = meta.get(group.removeprefix(META), [None])
    if None in values:
        known = ["source", "folder", *(META + key for key in meta), *episodes.data]
        raise SourceError(
            f"The recipe's split.group is '{group}', which some of its episodes lack. "
            f"Choose one of {listing(known)}."
        )
    return list(map(group_key, values))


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


def label_splits(episodes: pa.Table, rule: Split) -> pa.Table:
    keys = episodes["split_key"]
    labels = pa.array(splits(keys.fill_null(0).to_pylist(), rule.fractions, rule.salt), pa.string())
    return with_column(episodes, "split", pc.if_else(keys.is_null(), episodes["split"], labels))


def _rules(table: pa.Table) -> list[_Rule]:
    return list(zip(table["split_key"].to_pylist(), table["split"].to_pylist(), strict=True))
