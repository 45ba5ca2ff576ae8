"""Pickle files: plain or compressed, with one pickle or several appended."""

import bz2
import gzip
import lzma
import pickle
import pickletools
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from rollstore.errors import SourceError
from rollstore.tasks.containers.rebuild import Rebuilder
from rollstore.tasks.containers.records import InertUnpickler
from rollstore.tasks.containers.tree import NotALogError, Tree

_WRAPPERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
# The opcodes that can begin a container or an object in protocols 0 and 1, which have no header.
_OLD_OPENINGS = (b"(dp", b"(lp", b"((", b"(c", b"(i", b"]q", b"}q", b"c")
# A malformed pickle can fail in any of these ways.
_MALFORMED = (
    *(pickle.UnpicklingError, EOFError, ValueError, TypeError, LookupError, AttributeError),
    *(OverflowError, zlib.error, lzma.LZMAError, gzip.BadGzipFile),
)


def recognises(head: bytes) -> bool:
    return head.startswith(tuple(_WRAPPERS)) or _is_pickle(head)


@contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    with path.open("rb") as file:
        magic = file.read(8)
    opener = next((w for m, w in _WRAPPERS.items() if magic.startswith(m)), None)
    trees = []
    with opener(path) if opener else path.open("rb") as file, _refusing():
        if not _is_pickle(file.read(4096)):
            raise NotALogError("a compressed file that holds no pickle")
        file.seek(0)
        while file.peek(1):
            trees.append(load_pickle(file))
    if len(trees) > 1 and all(isinstance(tree, list) for tree in trees):
        yield [element for tree in trees for element in tree]
    else:
        yield trees[0] if len(trees) == 1 else trees


def load_pickle(file: IO[bytes]) -> Tree:
    """Read one pickle without importing or calling anything that it names."""
    with _refusing():
        return Rebuilder().tree(InertUnpickler(file).load())


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise SourceError("The pickle is nested too deeply. Save flat arrays instead.") from None
    except _MALFORMED as error:
        raise SourceError(
            f"The pickle is truncated or corrupt ({error}). If it is still being written, run "
            "again when it is complete; otherwise copy it afresh. If joblib wrote it, save it "
            "again with pickle."
        ) from error


def _is_pickle(head: bytes) -> bool:
    if head[:1] == b"\x80":
        return head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05")
    if not head.startswith(_OLD_OPENINGS):
        return False
    opcodes = 0
    try:
        for _ in pickletools.genops(head):
            opcodes += 1
    except ValueError:  # The head stops in mid-pickle, or this is text.
        return opcodes >= 6
    return opcodes >= 3
