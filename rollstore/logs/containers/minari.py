"""What Minari keeps in `metadata.json`, beside its HDF5 file or its Parquet or Arrow folders.

The totals there show whether episodes are missing, and the spaces give the shapes that Minari
flattens for those two.
"""

import json
from collections.abc import Iterator
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rollstore.episode import Values
from rollstore.logs.arrays import ARRAYS, mapped
from rollstore.logs.containers import arrow, parquet
from rollstore.logs.holes import Warn, compare_episodes, compare_total
from rollstore.logs.tree import Shards, Tree

METADATA = "metadata.json"
_HDF5 = "main_data.hdf5"
_MOST_ABSENT = 10_000  # How far missing episodes are looked for, whatever total a file claims.
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

Shapes = Iterator[tuple[str, tuple[int, ...]]]


def may_have_metadata(name: str) -> bool:
    """Whether a source has the name of Minari's HDF5 file, or of its folder for an episode."""
    return name == _HDF5 or name.isdecimal()


def apply_metadata(path: Path, tree: Tree, warn: Warn) -> None:
    """Check a source's tree against the metadata beside it, if it has any, and restore shapes."""
    file = path.parent / METADATA
    if not (may_have_metadata(path.name) and file.is_file()):
        return
    try:
        metadata = json.loads(file.read_bytes())
        if "minari_version" not in metadata and "data_format" not in metadata:
            return
        if path.name == _HDF5:
            _check_groups(tree, metadata, warn)
        elif isinstance(tree, Shards):
            _restore_shapes(path, tree, metadata)
            _check_folders(path, metadata, warn)
    except _UNREADABLE:
        warn(f"The file '{METADATA}' beside it cannot be read, and was left out.")


def _check_groups(tree: Tree, metadata: dict[str, Any], warn: Warn) -> None:
    groups = [group for name, group in tree.items() if name.startswith("episode_")]
    rewards = (group.get("rewards") for group in groups)
    steps = sum(len(each) for each in rewards if isinstance(each, ARRAYS))
    if not compare_total(metadata.get("total_episodes"), len(groups), "episodes", METADATA, warn):
        compare_total(metadata.get("total_steps"), steps, "steps", METADATA, warn)


def _check_folders(folder: Path, metadata: dict[str, Any], warn: Warn) -> None:
    """Each episode is a source of its own, and tells of those that are missing next to it."""
    if not (folder / METADATA).is_file():  # It was fetched from S3, without its neighbours.
        return

    def absent(numbers: range) -> list[str]:
        names: list[str] = []
        for name in map(str, numbers[:_MOST_ABSENT]):
            other = folder.with_name(name)
            if other.is_dir() and (parquet.members(other) or arrow.parts(other)):
                break
            names.append(name)
        return names

    number = int(folder.name)
    before = absent(range(number - 1, -1, -1))
    after = absent(range(number + 1, metadata["total_episodes"]))
    is_first = len(before) == number
    missing = [*reversed(before), *after] if is_first else after
    compare_episodes(dict.fromkeys(missing), {}, f"dataset's {METADATA}", warn)


def _restore_shapes(folder: Path, shards: Shards, metadata: dict[str, Any]) -> None:
    shapes: dict[str, tuple[int, ...]] = {}
    for column, key in [("observations", "observation_space"), ("actions", "action_space")]:
        if key in metadata:
            shapes.update(_space_shapes(column, json.loads(metadata[key])))
    for name, tree in zip(shards.names, shards.trees, strict=True):
        if name in shards.broken:
            continue
        read_schema = arrow.read_schema if arrow.is_part(name) else pq.read_schema
        infos = (_field_shapes("", field) for field in read_schema(folder / name))
        for key, shape in [*shapes.items(), *(each for found in infos for each in found)]:
            flat = tree.get(key)
            if isinstance(flat, ARRAYS) and flat.shape[1:] == (prod(shape),):
                tree[key] = mapped(flat, partial(_reshaped, shape))


def _space_shapes(key: str, space: dict[str, Any]) -> Shapes:
    """The shape of a step, for each column that a Gymnasium space is written to."""
    if "subspaces" in space:
        inner = space["subspaces"]
        for name, each in inner.items() if isinstance(inner, dict) else enumerate(inner):
            yield from _space_shapes(f"{key}.{name}", each)
    elif space["type"] == "Box":
        yield key, tuple(space["shape"])
    elif space["type"] == "MultiDiscrete":
        yield key, np.shape(space["nvec"])
    elif space["type"] == "MultiBinary":
        yield key, tuple(np.ravel(space["n"]).tolist())


def _field_shapes(prefix: str, field: pa.Field) -> Shapes:
    """The shapes of infos, which lie in the file's schema."""
    if pa.types.is_struct(field.type):
        for inner in field.type:
            yield from _field_shapes(f"{prefix}{field.name}.", inner)
    elif (shape := (field.metadata or {}).get(b"shape")) is not None:
        yield prefix + field.name, tuple(int(size) for size in shape.split(b",") if size)


def _reshaped(shape: tuple[int, ...], rows: Values) -> Values:
    return rows.reshape(len(rows), *shape)
