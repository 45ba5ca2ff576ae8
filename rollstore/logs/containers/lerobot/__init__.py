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
from rollstore.logs.containers.lerobot.videos import Videos, video_files
from rollstore.logs.containers.parquet import read_shards
from rollstore.logs.holes import compare_episodes, compare_total
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import Shards, Tree, natural_key

Value = TypeVar("Value")
_SIDE_FILES = ("meta/info.json", "meta/tasks.jsonl", "meta/tasks.parquet")


def members(folder: Path) -> list[Path]:
    """The dataset's shards, side files and videos. Empty if the folder is no LeRobot dataset."""
    if not (folder / "meta/info.json").is_file():
        return []
    shards = _shards(folder)
    if not shards:
        return []
    videos = [path for files in video_files(folder).values() for path in files.values()]
    described = [folder / name for name in _SIDE_FILES if (folder / name).exists()]
    return shards + described + (_episode_tables(folder) + videos if videos else [])


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    shards = read_shards(path, _shards(path), allowance)
    _compare_with_metadata(path, shards, allowance)
    _add_cameras(path, shards, allowance)
    tasks = _side_file(path / "meta/tasks.jsonl", _tasks_v2, allowance)
    tasks |= _side_file(path / "meta/tasks.parquet", _tasks_v3, allowance)
    for tree in shards.trees:
        index = tree.get("task_index")
        if tasks and isinstance(index, ARRAYS) and index.ndim == 1:
            tree.setdefault("task", np.array([tasks.get(i, "") for i in index[:].tolist()], object))
    yield replace(shards, writer="lerobot")


def _shards(folder: Path) -> list[Path]:
    return sorted(folder.glob("data/**/[!._]*.parquet"), key=lambda path: natural_key(str(path)))


def _episode_tables(folder: Path) -> list[Path]:
    return sorted(folder.glob("meta/episodes/**/[!._]*.parquet"))


def _add_cameras(folder: Path, shards: Shards, allowance: Allowance) -> None:
    """Give each shard a camera for each that has videos. Pictures in Parquet are there already."""
    listed: dict[int, dict[str, Any]] = {}
    for file in _episode_tables(folder):
        listed |= _side_file(file, _video_places, allowance)
    found = video_files(folder)
    declared = _side_file(folder / "meta/info.json", _picture_streams, allowance)
    for name, files in found.items():
        videos = Videos(name, files, listed, allowance.warn)
        for tree in filter(None, shards.trees):
            for key in [key for key in tree if under(key, name)]:  # Version 1 has paths there.
                del tree[key]
            tree[name] = videos.of_shard(tree)
    if absent := [name for name in declared if not any(name in tree for tree in shards.trees)]:
        allowance.warn(f"Its meta/info.json lists cameras that have no frames: {listing(absent)}.")
        for tree in shards.trees:
            for key in [key for key in tree if any(under(key, name) for name in absent)]:
                del tree[key]
    elif not found and any(folder.glob("videos/**/*.*")):
        allowance.warn(
            "The files in videos/ are not named as LeRobot names them, and were left out."
        )


def _compare_with_metadata(folder: Path, shards: Shards, allowance: Allowance) -> None:
    """Warn of the episodes and steps that `meta/` lists and the shards lack."""
    found: Counter[str] = Counter()
    for tree in filter(None, shards.trees):
        if not isinstance(index := tree.get("episode_index"), ARRAYS):
            return
        numbers, counts = np.unique(index[:], return_counts=True)
        found.update(dict(zip(map(str, numbers.tolist()), counts.tolist(), strict=True)))
    listed = _side_file(folder / "meta/episodes.jsonl", _lengths_v2, allowance)
    for file in _episode_tables(folder):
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


def _video_places(path: Path) -> dict[int, dict[str, Any]]:
    with pq.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if name.startswith("videos/")]
        return {
            row["episode_index"]: row for row in file.read(["episode_index", *names]).to_pylist()
        }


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
