"""Splits: the key that an episode is split by, and the split that follows from a key."""

import posixpath
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rollstore.episode import SPLITS, Episodes
from rollstore.errors import SourceError, listing
from rollstore.recipe import SplitSettings
from rollstore.storage.catalog.meta_columns import as_json
from rollstore.storage.catalog.tables import META, with_column

OWN_SPLIT = "split"  # The per-episode value in which a dataset names its own splits.
_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def own_splits(meta: Mapping[str, list[Any]]) -> list[str | None]:
    """The split that a dataset gives each episode, or None where it names none of the three."""
    return [_SPLIT_NAMES.get(str(name).lower()) for name in meta.get(OWN_SPLIT, [])]


def fixed_splits(
    rule: SplitSettings, meta: Mapping[str, list[Any]], count: int
) -> list[str | None]:
    """Each episode's split if the recipe fixes it, and None if it is left to the fractions."""
    if rule.fixed != "own":
        return [rule.fixed] * count
    return own_splits(meta) or [None] * count


def split_keys(
    episodes: Episodes,
    hashes: list[bytes],
    rule: SplitSettings,
    source: str,
    meta: Mapping[str, list[Any]],
) -> list[int | None]:
    """A fixed split has no key. Of `meta`, only the group and `OWN_SPLIT` need their values."""
    fixed = fixed_splits(rule, meta, len(episodes))
    if None not in fixed:
        return [None] * len(episodes)
    keys = _keys(episodes, hashes, rule, source, meta)
    return [None if split else key for split, key in zip(fixed, keys, strict=True)]


def _keys(
    episodes: Episodes,
    hashes: list[bytes],
    rule: SplitSettings,
    source: str,
    meta: Mapping[str, list[Any]],
) -> list[int]:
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


def label_splits(episodes: pa.Table, rule: SplitSettings) -> pa.Table:
    keys = episodes["split_key"]
    labels = pa.array(splits(keys.fill_null(0).to_pylist(), rule.fractions, rule.salt), pa.string())
    return with_column(episodes, "split", pc.if_else(keys.is_null(), episodes["split"], labels))


def group_key(value: object) -> int:
    """The split key of all the episodes that share a value. 3 and 3.0 are the same value."""
    return xxhash.xxh3_64_intdigest(as_json(value).encode())


def split_key(digest: bytes) -> int:
    return int.from_bytes(digest[:8], "little")


def splits(keys: Sequence[int], fractions: Sequence[float], salt: str) -> list[str]:
    """The split of each key. It depends on no other episode, so it holds as data arrives."""
    prefix = salt.encode()
    points = [xxhash.xxh3_64_intdigest(prefix + struct.pack("<Q", key)) >> 11 for key in keys]
    edges = np.cumsum(fractions[:-1]) * 2**53
    return [SPLITS[i] for i in np.searchsorted(edges, points, side="right").tolist()]
