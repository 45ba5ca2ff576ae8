"""RLDS, as TFDS writes it: TFRecord shards with a record for each episode, and `features.json`.

Each shard is a source, so a dataset's shards are read in parallel, and a broken one costs no other.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rollstore.logs.arrays import ARRAYS
from rollstore.logs.containers.rlds import records
from rollstore.logs.containers.rlds.features import UNKNOWN, Feature, read_features
from rollstore.logs.containers.rlds.shard_list import (
    INFO,
    SHARD_NAME,
    Shard,
    listed_shards,
    warn_of_missing,
)
from rollstore.logs.containers.rlds.values import Record
from rollstore.logs.holes import compare_total
from rollstore.logs.limits import Allowance, over_limit
from rollstore.logs.tree import (
    AGAIN,
    CorruptError,
    MetadataError,
    NotALogError,
    Opaque,
    RldsEpisodes,
    Tree,
    refusing,
)

FEATURES = "features.json"
METADATA = (FEATURES, INFO)
_STEPS = "steps/"
_SPLIT = "split"
_UNDESCRIBED = Opaque(f"values that {FEATURES} does not describe")


def is_shard_name(name: str) -> bool:
    return ".tfrecord" in name


def recognises(path: Path, head: bytes) -> bool:
    """A shard whose first bytes are damaged is known by its name. TensorBoard's logs are none."""
    if records.is_tfrecord(head):
        return "tfevents" not in path.name
    return bool(SHARD_NAME.fullmatch(path.name))


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    features = _features(path, allowance)
    shards = listed_shards(path, allowance.warn)
    split, listed = shards.get(path.name, Shard())
    with path.open("rb") as file:
        with refusing("The TFRecord file", ValueError, IndexError, zlib.error):
            episodes = RldsEpisodes(
                _episode(Record(lists, allowance), features, split)
                for lists in records.examples(file)
            )
        if not episodes and listed:
            raise CorruptError(f"It is empty, and its {INFO} counts {listed:,} episodes. {AGAIN}")
        if not episodes:
            raise NotALogError("an RLDS shard with no episodes")
        compare_total(listed, len(episodes), "episodes", INFO, allowance.warn)
        warn_of_missing(path, shards, allowance.warn)
        yield episodes


def _features(shard: Path, allowance: Allowance) -> dict[str, Feature]:
    path = shard.with_name(FEATURES)
    if not path.is_file():
        raise MetadataError(
            f"It is a TFRecord file, and no {FEATURES} beside it gives its shapes and dtypes. If "
            f"it is a shard of an RLDS dataset, copy that dataset's {FEATURES} into its folder.",
            may_be_stray=True,
        )
    try:
        features = read_features(path.read_bytes(), allowance)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise MetadataError(
            f"It is a TFRecord file, and the {FEATURES} beside it is damaged or is not from TFDS. "
            "Copy that file afresh from the dataset."
        ) from None
    if not any(key.startswith(_STEPS) and each.sequences for key, each in features.items()):
        raise MetadataError(
            f"It is a TFRecord file whose {FEATURES} has no sequence named 'steps', so it is not "
            "RLDS. Leave it out, or save its episodes as NPZ files.",
            may_be_stray=True,
        )
    if len(features) > allowance.limits.fields:
        raise over_limit("fields", f"Its {FEATURES} has {len(features):,} keys")
    return features


def _episode(record: Record, features: dict[str, Feature], split: str | None) -> dict[str, Tree]:
    """The arrays of a record's steps, beside the values of its whole episode, under dotted keys."""
    found: dict[str, Tree] = {}
    steps = None
    # Features of a fixed shape go first. They count the steps, which settles the others' shapes.
    for key, feature in sorted(features.items(), key=lambda item: UNKNOWN in item[1].shape):
        is_step = key.startswith(_STEPS)
        found[key] = value = record.take(key, feature, steps if is_step else None)
        if is_step and steps is None and isinstance(value, ARRAYS):
            steps = len(value)
    found |= dict.fromkeys(record.lists, _UNDESCRIBED)

    episode: dict[str, Tree] = {_SPLIT: split} if split else {}
    for key in sorted(found, key=lambda key: (not key.startswith(_STEPS), key)):
        name = key.removeprefix(_STEPS).replace("/", ".")
        while name in episode:
            name = f"logged_{name}"
        episode[name] = found[key]
    return episode
