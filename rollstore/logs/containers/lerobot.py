"""LeRobot datasets, versions 2 and 3: Parquet shards in `data/`, described by `meta/`."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rollstore.episode import under
from rollstore.errors import listing
from rollstore.logs.arrays import ARRAYS
from rollstore.logs.containers.parquet import read_shards
from rollstore.logs.holes import compare_episodes, compare_total
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import Shards, Tree, natural_key

Value = TypeVar("Value")
_SIDE_FILES = ("meta/info.json", "meta/tasks.jsonl", "meta/tasks.parquet")


def members(folder: Path) -> list[Path]:
    """The dataset's shards and side files. Empty if the folder is no LeRobot dataset."""
    if not (folder / "meta/info.json").is_file():
        return []
    shards = _shards(folder)
    if not shards:
        return []
    return shards + [folder / name for name in _SIDE_FILES if (folder / name).exists()]


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    shards = read_shards(path, _shards(path), allowance)
    _compare_with_metadata(path, shards, allowance)
    pictures = _side_file(path / "meta/info.json", _picture_streams, allowance)
    if not pictures and (path / "videos").is_dir():
        pictures = {"videos/": "video"}
    for kind in sorted(set(pictures.values())):
        streams = listing(name for name, its in pictures.items() if its == kind)
        allowance.warn(f"Its {kind} streams were not read: {streams}.")
    tasks = _side_file(path / "meta/tasks.jsonl", _tasks_v2, allowance)
    tasks |= _side_file(path / "meta/tasks.parquet", _tasks_v3, allowance)
    for tree in shards.trees:
        for key in [key for key in tree if any(under(key, name) for name in pictures)]:
            del tree[key]
        index = tree.get("task_index")
        if tasks and isinstance(index, ARRAYS) and index.ndim == 1:
            tree.setdefault("task", np.array([tasks.get(i, "") for i in index[:].tolist()], object))
    yield replace(shards, writer="lerobot")


def _shards(folder: Path) -> list[Path]:
    return sorted(folder.glob("data/**/[!._]*.parquet"), key=lambda path: natural_key(str(path)))


def _compare_with_metadata(folder: Path, shards: Shards, allowance: Allowance) -> None:
    """Warn of the episodes and steps that `meta/` lists and the shards lack."""
    found: Counter[str] = Counter()
    for tree in filter(None, shards.trees):
        if not isinstance(index := tree.get("episode_index"), ARRAYS):
            return
        numbers, counts = np.unique(index[:], return_counts=True)
        found.update(dict(zip(map(str, numbers.tolist()), counts.tolist(), strict=True)))
    listed = _side_file(folder / "meta/episodes.jsonl", _lengths_v2, allowance)
    for file in sorted(folder.glob("meta/episodes/**/[!._]*.parquet")):
        listed |= _side_file(file, _lengths_v3, allowance)
    if not compare_episodes(listed, found, "metadata", allowance.warn):
        info = _side_file(folder / "meta/info.json", _info, allowance)
        where = "meta/info.json", allowance.warn
        if not compare_total(info.get("total_episodes"), len(found), "episodes", *where):
            compare_total(info.get("total_frames"), found.total(), "steps", *where)


def _side_file(
    path: Path, parse: Callable[[Path], dict[Any, Value]], allowance: Allowance
) -> dict[Any, Value]:
    try:
        return parse(path) if path.exists() else {}
    except (OSError, ValueError, LookupError, TypeError, AttributeError, pa.ArrowException):
        allowance.warn(f"Its side file 'meta/{path.name}' cannot be read, and was left out.")
        return {}


def _info(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes()))


def _lines(path: Path) -> Iterator[dict[str, Any]]:
    return map(json.loads, filter(bytes.strip, path.read_bytes().splitlines()))


def _lengths_v2(path: Path) -> dict[str, int]:
    return _lengths(_lines(path))


def _lengths_v3(path: Path) -> dict[str, int]:
    with pq.ParquetFile(path) as file:
        return _lengths(file.read(["episode_index", "length"]).to_pylist())


def _lengths(episodes: Iterable[dict[str, Any]]) -> dict[str, int]:
    return {str(row["episode_index"]): int(row.get("length", 0)) for row in episodes}


def _picture_streams(path: Path) -> dict[str, str]:
    features = _info(path)["features"]
    return {name: f["dtype"] for name, f in features.items() if f["dtype"] in ("video", "image")}


def _tasks_v2(path: Path) -> dict[int, str]:
    return {row["task_index"]: str(row["task"]) for row in _lines(path)}


def _tasks_v3(path: Path) -> dict[int, str]:
    """Each task's text. It is the index of a pandas frame, so its column has no fixed name."""
    columns = pq.ParquetFile(path).read().to_pydict()
    indexes = columns.pop("task_index")
    if "task" in columns:
        texts = columns["task"]
    else:
        [texts] = columns.values()
    return dict(zip(indexes, map(str, texts), strict=True))
