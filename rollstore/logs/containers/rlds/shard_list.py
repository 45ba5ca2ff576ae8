"""The shards that a TFDS dataset should have, by its `dataset_info.json` or else by their names."""

import json
import os
import re
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from rollstore.errors import listing
from rollstore.logs.holes import Warn

INFO = "dataset_info.json"
SHARD_NAME = re.compile(r"(?P<dataset>.+)-(?P<split>\w+)\.tfrecord-\d{5,6}-of-(?P<total>\d{5,6})")
_USUAL_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_MOST_SHOWN = 3


class Shard(NamedTuple):
    split: str | None = None
    episodes: int = 0  # Also 0 if nothing says.


def listed_shards(path: Path, warn: Warn) -> dict[str, Shard]:
    """All the shards of this one's dataset, in order and by name. Empty if nothing lists it."""
    named, file = SHARD_NAME.fullmatch(path.name), path.with_name(INFO)
    if file.is_file():
        try:
            info = json.loads(file.read_bytes())
            # A dataset that is published under another name keeps its files' names.
            shards = _shards(named["dataset"] if named else info["name"], info["splits"])
            if path.name in shards:
                return shards
            warn(f"The {INFO} beside it does not list it, so it may be from another dataset.")
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            warn(f"The {INFO} beside it cannot be read, and was left out.")
    if not named:
        return {}
    split = {"name": named["split"], "shardLengths": [0] * int(named["total"])}
    return _shards(named["dataset"], [split])


def warn_of_missing(path: Path, shards: dict[str, Shard], warn: Warn) -> None:
    """Each shard is a source, and tells of the gap after it. The first tells of any before."""
    if path.name not in shards:
        return
    names, present = list(shards), set(os.listdir(path.parent))
    place = names.index(path.name)
    before = names[:place] if present.isdisjoint(names[:place]) else []
    if missing := [*before, *takewhile(lambda name: name not in present, names[place + 1 :])]:
        episodes = sum(shards[name].episodes for name in missing)
        warn(
            f"Its dataset lacks {len(missing):,} of its {len(names):,} shards here"
            f"{f', with {episodes:,} of the episodes in {INFO}' if episodes else ''}: "
            f"{listing(missing, _MOST_SHOWN)}. Copy them, or run again when the dataset is "
            'complete. If they were left out on purpose, set checks.missing_episodes = "off" in a '
            "recipe.",
            "missing_episodes",
        )


def _shards(dataset: str, splits: list[dict[str, Any]]) -> dict[str, Shard]:
    shards = {}
    for split in splits:
        lengths = split.get("shardLengths", [])
        parts = {
            "{DATASET}": dataset,
            "{SPLIT}": split["name"],
            "{FILEFORMAT}": "tfrecord",
            "{SHARD_X_OF_Y}": "{SHARD_INDEX}-of-{NUM_SHARDS}",
            "{NUM_SHARDS}": f"{len(lengths):05}",
        }
        template = split.get("filepathTemplate") or _USUAL_TEMPLATE
        for variable, value in parts.items():
            template = template.replace(variable, value)
        for number, length in enumerate(lengths):
            name = template.replace("{SHARD_INDEX}", f"{number:05}")
            shards[name] = Shard(split["name"], int(length))
    return shards
