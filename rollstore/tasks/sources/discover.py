"""Expanding files, folders and globs into sources, in natural order."""

import glob
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, cast

from rollstore.arguments import PathLike
from rollstore.errors import UsageError
from rollstore.logs.containers import is_whole_dataset, may_be_shard, recognise, shards_in
from rollstore.logs.sidecars.files import Sidecars
from rollstore.logs.tree import natural_key
from rollstore.recipe import Recipe
from rollstore.storage.backends import is_remote
from rollstore.tasks.sources import s3
from rollstore.tasks.sources.other_uses import marked_if_alone
from rollstore.tasks.sources.sidecars import with_sidecars
from rollstore.tasks.sources.source import Source, SourceVerdict
from rollstore.tasks.sources.stores import NOT_NAMED, examine_store, is_store


def as_patterns(sources: PathLike | Iterable[PathLike]) -> list[PathLike]:
    """Check the argument that `ingest` and `inspect` share."""
    many = isinstance(sources, Iterable) and not isinstance(sources, str)
    patterns: list[Any] = list(cast(Iterable[Any], sources)) if many else [sources]
    if not patterns or not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        raise UsageError("sources must be one or more paths of files or folders, or globs.")
    return patterns


def discover(
    patterns: Iterable[PathLike], store: str | None, recipe: Recipe, may_be_empty: bool = False
) -> list[Source]:
    """The sources that these patterns name, but for anything inside the `store`."""
    found: dict[str, Source] = {}
    in_s3: dict[str, Source] = {}
    walked = set()
    for pattern in map(os.path.expanduser, patterns):
        require_match(pattern, may_be_empty)
        walked.add(pattern.rstrip("/") if is_remote(pattern) else os.path.realpath(pattern))
        expand, known = (s3.expand, in_s3) if is_remote(pattern) else (_expand, found)
        for source in expand(pattern, store):
            if (location := source.location) not in known or source.named:
                known[location] = source
    sources = [
        each._replace(given=each.location) if each.is_folder and each.location in walked else each
        for each in (*_gather_datasets(found), *in_s3.values())
    ]
    return in_natural_order(marked_if_alone(with_sidecars(sources, recipe, walked)))


def covers(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Whether these patterns would find a source at a location, if one were there."""
    globs = []
    for pattern in map(os.path.expanduser, patterns):
        if not is_remote(pattern):
            literal = os.path.lexists(pattern) or not glob.has_magic(pattern)
            fixed = Path(pattern) if literal else _fixed_part(pattern)
            rest = Path(pattern).relative_to(fixed)
            pattern = str(Path(glob.escape(os.path.realpath(fixed)), rest))
        globs.append(pattern.rstrip("/").split("/"))
    return lambda location: any(s3.matches(location.split("/"), each) for each in globs)


def is_gone(location: str) -> bool:
    """Whether a source is gone for certain. One that cannot be reached may still be there."""
    if is_remote(location):
        return s3.examine("", location).verdict is not None
    try:
        if stat.S_ISDIR(os.stat(location).st_mode):  # A folder whose shards may all be gone.
            return not is_store(os.listdir(location)) and recognise(Path(location)) is None
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def files_of(source: Source) -> list[str]:
    """The locations of the files that make up a folder source. Empty if it cannot be listed."""
    if is_remote(source.location):
        return s3.files_of(source.location)
    try:
        container = recognise(Path(source.location))
    except OSError:
        return []
    return list(map(str, container.files)) if container else []


def on_disk(source: Source) -> AbstractContextManager[Path]:
    """A source's local path. One in S3 is fetched, and lasts as long as the block."""
    local = not is_remote(source.location)
    return nullcontext(Path(source.location)) if local else s3.fetched(source)


def sidecars_on_disk(source: Source, path: Path) -> Sidecars:
    """What reading a source at this local path may open besides it."""
    own = source.sidecars
    is_own_folder = source.location in (own.folder, "" if own.folder else source.given)
    folder = path if is_own_folder else path.parent
    given = folder if is_remote(source.location) else Path(source.given or source.root)
    return Sidecars(folder, given, own.stem, own.files)


def in_natural_order(sources: Iterable[Source]) -> list[Source]:
    listed = list(sources)
    if len({source.root for source in listed}) == 1:  # Which would only slow the sort.
        return sorted(listed, key=lambda source: natural_key(source.path))
    return sorted(listed, key=lambda source: natural_key(source.location))


def examine(root: str, path: str) -> Source:
    """A source as it is now. A folder has the total size and the newest time of its files."""
    if is_remote(location := os.path.join(root, path)):
        return s3.examine(root, path)
    try:
        statuses = [os.stat(location)]
        if is_folder := stat.S_ISDIR(statuses[0].st_mode):
            if is_store(os.listdir(location)) and printable(location) == location:
                return examine_store(root, path)
            container = recognise(Path(location))
            statuses = [file.stat() for file in container.files] if container else []
    except OSError as error:
        return Source(root, path, verdict=SourceVerdict("refused", cannot_open(error)))
    newest = max((status.st_mtime_ns for status in statuses), default=0)
    source = Source(root, path, sum(status.st_size for status in statuses), newest, is_folder)
    if not all(stat.S_ISREG(status.st_mode) for status in statuses):
        return source._replace(verdict=SourceVerdict("ignored", "It is not a regular file."))
    if printable(location) != location:
        return source._replace(
            verdict=SourceVerdict("refused", "Its path is not valid UTF-8. Rename it.")
        )
    return source


def cannot_open(error: OSError) -> str:
    return f"It cannot be read: {error.strerror or error}. Check the file and its permissions."


def printable(path: str) -> str:
    """A path in which bytes that are not UTF-8 are spelled out."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def require_match(pattern: str, may_be_empty: bool = False) -> None:
    """Refuse a pattern that names nothing. `may_be_empty` allows a glob in a folder that exists."""
    if is_remote(pattern):
        if not may_be_empty and not s3.expand(pattern, None):
            raise UsageError(f"There is nothing at {pattern}. Check the address.")
    elif not os.path.lexists(pattern) and not next(glob.iglob(pattern, recursive=True), None):
        if may_be_empty and glob.has_magic(pattern) and _fixed_part(pattern).is_dir():
            return
        raise UsageError(
            f"'{printable(pattern)}' is not a file or a folder, and matches none as a glob. "
            f"Check the path; the working directory is {os.getcwd()}."
        )


def _fixed_part(pattern: str) -> Path:
    return next(folder for folder in Path(pattern).parents if not glob.has_magic(str(folder)))


def _expand(pattern: str, store: str | None) -> Iterator[Source]:
    if os.path.isdir(pattern):
        yield from _walk(os.path.realpath(pattern), "", store, ())
    elif os.path.lexists(pattern):
        folder, name = os.path.split(pattern)
        yield examine(os.path.realpath(folder), name)._replace(named=True)
    else:
        fixed = _fixed_part(pattern)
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
        yield Source(*itself, verdict=SourceVerdict("refused", cannot_open(error)))
        return
    if is_store(entry.name for entry in entries):
        yield Source(*itself, verdict=NOT_NAMED) if path else examine(*itself)
    elif is_whole_dataset(Path(folder)):
        yield examine(*itself)
    else:
        for entry in entries:
            inner = f"{path}/{entry.name}" if path else entry.name
            if entry.name.startswith("."):  # Also the drafts of rsync and of editors.
                yield Source(root, inner, verdict=SourceVerdict("ignored", "It is hidden."))
            elif (source := _plain_file(root, inner, entry)) is not None:
                yield source
            elif entry.is_dir():
                yield from _walk(root, inner, store, (*ancestors, folder))
            else:
                yield examine(root, inner)


def _plain_file(root: str, path: str, entry: os.DirEntry[str]) -> Source | None:
    """What `examine` would give for an ordinary file, which is nearly all of a large folder."""
    try:
        if entry.is_file() and path.isascii() and root.isascii():
            status = entry.stat()
            return Source(root, path, status.st_size, status.st_mtime_ns)
    except OSError:
        pass
    return None


def _gather_datasets(found: dict[str, Source]) -> Iterator[Source]:
    """Files that belong to a dataset give way to it, however they were named."""
    folders = {location for location, source in found.items() if source.is_folder}
    shards: dict[str, list[Source]] = defaultdict(list)
    for location, source in found.items():
        if folders and not folders.isdisjoint(map(str, Path(location).parents)):
            continue
        if source.verdict is None and may_be_shard(location):
            shards[os.path.dirname(location)].append(source)
        else:
            yield source
    for folder, files in shards.items():
        members = set(map(str, shards_in(Path(folder))))
        whole = members and members <= {file.location for file in files}
        if whole:
            root, path = files[0].root, os.path.dirname(files[0].path)
            yield examine(*((root, path) if path else os.path.split(root)))
        yield from (file for file in files if not whole or file.location not in members)
