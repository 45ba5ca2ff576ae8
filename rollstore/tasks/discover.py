"""Expanding files, folders and globs into sources, in natural order. No file is opened."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from rollstore.errors import UsageError
from rollstore.storage.snapshot import FOLDERS
from rollstore.summary import Status

PathLike = str | os.PathLike[str]

_ZARR_MARKS = {".zgroup", ".zarray", "zarr.json"}


@dataclass(frozen=True)
class Source:
    root: str
    path: str
    size: int = 0
    mtime_ns: int = 0
    named: bool = False  # The user asked for this very file, so it cannot be a stray.
    verdict: tuple[Status, str] | None = None  # Set if it is not to be opened, with the reason.

    @property
    def location(self) -> str:
        return os.path.join(self.root, self.path)


def discover(patterns: Iterable[PathLike], store: str) -> list[Source]:
    found: dict[str, Source] = {}
    for pattern in patterns:
        for source in _expand(os.path.expanduser(pattern), store):
            if source.location not in found or source.named:
                found[source.location] = source
    return in_natural_order(found.values())


def in_natural_order(sources: Iterable[Source]) -> list[Source]:
    """`ep2` before `ep10`."""

    def key(source: Source) -> tuple[list[int | str], str]:
        pieces = re.split(r"([0-9]+)", source.location)
        return [int(p) if i % 2 else p for i, p in enumerate(pieces)], source.location

    return sorted(sources, key=key)


def examine(root: str, path: str) -> Source:
    try:
        status = os.stat(os.path.join(root, path))
    except OSError as error:
        return Source(root, path, verdict=("refused", cannot_open(error)))
    source = Source(root, path, status.st_size, status.st_mtime_ns)
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        return replace(source, verdict=("ignored", "It is not a regular file."))
    if printable(source.location) != source.location:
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


def _expand(pattern: str, store: str) -> Iterator[Source]:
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
            elif not Path(root, path).is_relative_to(store):
                yield examine(root, path)


def _walk(root: str, path: str, store: str, ancestors: tuple[str, ...]) -> Iterator[Source]:
    folder = os.path.realpath(os.path.join(root, path))
    if folder in ancestors or Path(folder).is_relative_to(store):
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
    elif names & _ZARR_MARKS:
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
