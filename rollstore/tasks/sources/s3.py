"""Sources in S3. They are found by their names, and copied to a temporary folder to be read."""

import glob
import posixpath
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import xxhash

from rollstore.errors import DamagedStoreError, SourceError, StoreError, TransientError
from rollstore.logs.containers import arrow, dreamer, minari, npy_folders, rlds, tensordicts
from rollstore.logs.containers.text import donkeycar
from rollstore.logs.containers.zarrs import MARKS
from rollstore.storage.backends.base import Listed
from rollstore.storage.backends.s3 import SCHEME, S3Backend
from rollstore.storage.snapshot import FOLDERS
from rollstore.tasks.sources.source import Source, SourceVerdict
from rollstore.tasks.sources.stores import NOT_NAMED, examine_store, is_store


def expand(pattern: str, store: str | None) -> list[Source]:
    """The sources at an object, a prefix or a glob. A prefix with nothing under it gives none."""
    bucket, key = _divide(pattern.rstrip("/"))
    fixed = re.split(r"[*?[]", key)[0]
    under = bucket.walk(key) if pattern.endswith("/") else bucket.at(key)
    if under and under[0].key == key:
        return [_source(bucket, posixpath.dirname(key), key, under, named=True)]
    root = key if under or not glob.has_magic(key) else posixpath.dirname(fixed)
    if root != key:
        objects = bucket.starting_with(fixed)
        under = [each for each in objects if matches(each.key.split("/"), key.split("/"))]
    found = (_source(bucket, root, name, members) for name, members in _group(under, root).items())
    return [each for each in found if not f"{each.location}/".startswith(f"{store}/")]


def examine(root: str, path: str) -> Source:
    bucket, key = _divide(posixpath.join(root, path))
    if not (members := _members(bucket, key)):
        return Source(root, path, verdict=SourceVerdict("refused", "It is no longer there."))
    if _is_store(key, members):
        return examine_store(root, path)
    return Source(root, path, *_measure(members), is_folder=members[0].key != key)


def files_of(location: str) -> list[str]:
    bucket, key = _divide(location)
    return [f"{bucket.location}/{each.key}" for each in _members(bucket, key)]


def names_in(folder: str) -> list[str]:
    """The names under a prefix. A user who may read an object need not be able to list those."""
    bucket, key = _divide(folder)
    try:
        return bucket.names(key)
    except TransientError:
        raise
    except StoreError:
        return []


def statuses(location: str) -> dict[str, tuple[int, int, str]]:
    """The size, time and tag of the object at a location, or of each one under it."""
    bucket, key = _divide(location)
    return {
        f"{bucket.location}/{each.key}": (each.size, int(each.modified) * 10**9, each.tag)
        for each in bucket.at(key)
    }


@contextmanager
def fetched(source: Source) -> Iterator[Path]:
    bucket, key = _divide(source.location)
    with tempfile.TemporaryDirectory(prefix="rollstore-") as folder:
        # The name of its folder tells whether that is an episode's.
        parent = posixpath.basename(posixpath.dirname(key)).lstrip(".")
        copy = Path(folder, parent, posixpath.basename(key) or "bucket")
        for each in _members(bucket, key):
            steps = [step for step in each.key.removeprefix(key).split("/") if step]
            if {".", ".."} & {*steps, copy.name}:
                raise SourceError(f"The key '{each.key}' cannot be a path. Rename it.")
            copy.joinpath(*steps).parent.mkdir(parents=True, exist_ok=True)
            _download(bucket, each.key, copy.joinpath(*steps))
        if minari.may_have_metadata(copy.name):
            beside = posixpath.join(posixpath.dirname(key), minari.METADATA)
            if any(each.key == beside for each in bucket.at(beside)):
                _download(bucket, beside, copy.with_name(minari.METADATA))
        if not source.is_folder and rlds.is_shard_name(copy.name):
            _fetch_beside_shard(bucket, posixpath.dirname(key), copy.parent)
        own = source.sidecars
        for name in own.files:
            path = (copy if own.folder == source.location else copy.parent) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            _download(bucket, _divide(f"{own.folder}/{name}")[1], path)
        yield copy


def _fetch_beside_shard(bucket: S3Backend, folder: str, copy: Path) -> None:
    """Fetch an RLDS dataset's metadata. Empty files show which of its other shards exist."""
    prefix = f"{folder}/" if folder else ""
    for each in bucket.walk(folder):
        name = each.key.removeprefix(prefix)
        if name in rlds.METADATA:
            _download(bucket, each.key, copy / name)
        elif "/" not in name and rlds.is_shard_name(name):
            (copy / name).touch()


def _download(bucket: S3Backend, key: str, path: Path) -> None:
    try:
        bucket.download(key, path)
    except DamagedStoreError:
        raise FileNotFoundError(0, "it is no longer there") from None
    except TransientError:
        raise
    except StoreError as error:  # Such as one object that we may not read.
        raise PermissionError(0, str(error).partition(". ")[0]) from None


def _divide(url: str) -> tuple[S3Backend, str]:
    bucket, _, key = url.removeprefix(SCHEME).partition("/")
    return S3Backend(SCHEME + bucket), key


def matches(names: list[str], patterns: list[str]) -> bool:
    """Whether a glob matches a key, or a folder above it."""
    if not patterns or not names:
        return not patterns
    if patterns[0] == "**":
        return matches(names, patterns[1:]) or matches(names[1:], patterns)
    return fnmatchcase(names[0], patterns[0]) and matches(names[1:], patterns[1:])


def _members(bucket: S3Backend, key: str) -> list[Listed]:
    objects = bucket.at(key)
    return objects if objects and objects[0].key == key else _group(objects, key).get(key, [])


def _group(objects: list[Listed], root: str) -> dict[str, list[Listed]]:
    """The objects of each source, by its key. Folders are grouped as they are on a disk."""
    children: dict[str, set[str]] = defaultdict(set)
    for each in objects:
        for folder, below in _ancestors(each.key, root):
            children[folder].update([below.partition("/")[0], below])

    def is_one(folder: str) -> bool:
        names = children[folder]
        hidden = folder != root and posixpath.basename(folder).startswith(".")
        datasets = [FOLDERS, ("meta/info.json", "data"), *([mark] for mark in MARKS)]
        datasets.append(arrow.HUGGING_FACE_MARKS)
        return hidden or any(map(names.issuperset, datasets)) or tensordicts.has_marks(names)

    def is_parquet(name: str) -> bool:
        return "/" not in name and name.endswith(".parquet") and name[0] not in "._"

    @cache
    def shards(folder: str) -> set[str]:
        names = children[folder]
        return (
            set(filter(is_parquet, names))
            or set(dreamer.chunk_names(names))
            or set(filter(arrow.is_part, names))
            or set(npy_folders.fields(names))
            or set(donkeycar.member_names(names))
            or set(donkeycar.member_names(names))
        )

    groups = defaultdict(list)
    for each in objects:
        folder, name = posixpath.split(each.key)
        alone = folder if name in shards(folder) else each.key
        groups[next((f for f, _ in _ancestors(each.key, root) if is_one(f)), alone)].append(each)
    return groups


def _ancestors(key: str, root: str) -> Iterator[tuple[str, str]]:
    """From the root downwards, each folder above a key with the rest of the key."""
    names = key.split("/")
    for depth in range(len(root.split("/")) if root else 0, len(names)):
        yield "/".join(names[:depth]), "/".join(names[depth:])


def _measure(members: list[Listed]) -> tuple[int, int]:
    """A source's size and time. S3 gives whole seconds, so a hash of the tags is the fraction."""
    tags = xxhash.xxh3_64_intdigest(" ".join(f"{each.key} {each.tag}" for each in members).encode())
    newest = int(max(each.modified for each in members))
    return sum(each.size for each in members), newest * 10**9 + tags % 10**9


def _is_store(key: str, members: list[Listed]) -> bool:
    return is_store(each.key.removeprefix(key).lstrip("/").partition("/")[0] for each in members)


def _source(
    bucket: S3Backend, root: str, key: str, members: list[Listed], named: bool = False
) -> Source:
    is_root = key == root
    root = posixpath.dirname(root) if is_root else root
    place = f"{bucket.location}/{root}".rstrip("/"), key.removeprefix(root).lstrip("/")
    if _is_store(key, members):
        return examine_store(*place) if is_root else Source(*place, verdict=NOT_NAMED)
    if posixpath.basename(key).startswith(".") and not named:
        return Source(*place, verdict=SourceVerdict("ignored", "It is hidden."))
    return Source(*place, *_measure(members), is_folder=members[0].key != key, named=named)
