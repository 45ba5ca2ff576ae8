"""Expanding files, folders and globs into sources, in natural order."""

import glob
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from rollstore.errors import UsageError
from rollstore.storage.snapshot import FOLDERS
from rollstore.summary import Status
from rollstore.tasks.containers import is_whole_dataset, parquet, recognise
from rollstore.tasks.containers.tree import natural_key

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    root: str
    path: str
    size: int = 0
    mtime_ns: int = 0
    is_folder: bool = False
    named: bool = False  # The user asked for this very file, so it cannot be a stray.
    verdict: tuple[Status, str] | None = None  # Set if it is not to be opened, with the reason.

    @property
    def location(self) -> str:
        return os.path.join(self.root, self.path)


def as_patterns(sources: PathLike | Iterable[PathLike], recipe: object) -> list[PathLike]:
    """Check the arguments that `ingest` and `inspect` share."""
    many = isinstance(sources, Iterable) and not isinstance(sources, str)
    patterns: list[Any] = list(cast(Iterable[Any], sources)) if many else [sources]
    if not patterns or not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        raise UsageError("sources must be one or more paths of files or folders, or globs.")
    if not isinstance(recipe, str | os.PathLike | None):
        raise UsageError(f"recipe must be the path of a TOML file, not {recipe!r}.")
    return patterns


def discover(patterns: Iterable[PathLike], store: str | None) -> list[Source]:
    found: dict[str, Source] = {}
    for pattern in patterns:
        for source in _expand(os.path.expanduser(pattern), store):
            if source.location not in found or source.named:
                found[source.location] = source
    return in_natural_order(_gather_datasets(found))


def in_natural_order(sources: Iterable[Source]) -> list[Source]:
    return sorted(sources, key=lambda source: natural_key(source.location))


def examine(root: str, path: str) -> Source:
    """A folder's size is that of its dataset's files, and its time the newest of theirs."""
    location = os.path.join(root, path)
    try:
        statuses = [os.stat(location)]
        if is_folder := stat.S_ISDIR(statuses[0].st_mode):
            container = recognise(Path(location))
            statuses = [file.stat() for file in container.files] if container else []
    except OSError as error:
        return Source(root, path, verdict=("refused", cannot_open(error)))
    newest = max((status.st_mtime_ns for status in statuses), default=0)
    source = Source(root, path, sum(status.st_size for status in statuses), newest, is_folder)
    if not all(stat.S_ISREG(status.st_mode) for status in statuses):
        return replace(source, verdict=("ignored", "It is not a regular file."))
    if printable(location) != location:
        return replace(source, verdict=("refused", "Its path is not valid UTF-8. Rename it."))
    return source


def cannot_open(error: OSError) -> str:
    return f"It cannot be read: {error.strerror or error}. Check the file and its permissions."


def printable(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def require_match(pattern: str) -> None:
    if not os.path.lexists(pattern) and not next(glob.iglob(pattern, recursive=True), None):
        raise UsageError(
            f"'{printable(pattern)}' is not a file or a folder, and matches none as a glob. "
            f"Check the path; the working directory is {os.getcwd()}."
        )


def _expand(pattern: str, store: str | None) -> Iterator[Source]:
    require_match(pattern)
    if os.path.isdir(pattern):
        yield from _walk(os.path.realpath(pattern), "", store, ())
    elif os.path.lexists(pattern):
        folder, name = os.path.split(pattern)
        yield replace(examine(os.path.realpath(folder), name), named=True)
    else:
        fixed = next(p for p in Path(pattern).parents if not re.search(r"[*?[]", str(p)))
        root = os.path.realpath(fixed)
        for match in glob.iglob(pattern, recursive=True):
            path = os.path.relpath(match, fixed)
            if os.path.isdir(match):
                yield from _walk(root, "" if path == "." else path, store, ())
            elif not (store and Path(root, path).is_relative_to(store)):
                yield examine(root, path)


def _walk(root: str, path: str, store: str | None, ancestors: tuple[str, ...]) -> Iterator[Source]:
    folder = os.path.realpath(os.path.join(root, path))
    if folder in ancestors or (store and Path(folder).is_relative_to(store)):
        return
    itself = (root, path) if path else os.path.split(root)
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        yield Source(*itself, verdict=("refused", cannot_open(error)))
        return
    names = {entry.name for entry in entries}
    if names.issuperset(FOLDERS):
        yield Source(*itself, verdict=("ignored", "It is a store, not a folder of logs."))
    elif is_whole_dataset(Path(folder)):
        yield examine(*itself)
    else:
        for entry in entries:
            inner = os.path.join(path, entry.name)
            if entry.name.startswith("."):  # Also the drafts of rsync and of editors.
                yield Source(root, inner, verdict=("ignored", "It is hidden."))
            elif entry.is_dir():
                yield from _walk(root, inner, store, (*ancestors, folder))
            else:
                yield examine(root, inner)


def _gather_datasets(found: dict[str, Source]) -> Iterator[Source]:
    """Files that belong to a dataset give way to it, however they were named."""
    folders = {location for location, source in found.items() if source.is_folder}
    shards: dict[str, list[Source]] = defaultdict(list)
    for location, source in found.items():
        if folders and not folders.isdisjoint(map(str, Path(location).parents)):
            continue
        if source.verdict is None and parquet.may_be_shard(location):
            shards[os.path.dirname(location)].append(source)
        else:
            yield source
    for folder, files in shards.items():
        members = set(map(str, parquet.members(Path(folder))))
        whole = members and members <= {file.location for file in files}
        if whole:
            root, path = files[0].root, os.path.dirname(files[0].path)
            yield examine(*((root, path) if path else os.path.split(root)))
        yield from (file for file in files if not whole or file.location not in members)
