"""Pickle files: plain or compressed, with one pickle or several appended."""

import bz2
import gzip
import lzma
import pickletools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from rollstore.errors import SourceError
from rollstore.logs.containers.pickle.load import load_pickle, refusing_pickle
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import NotALogError, Tree

_WRAPPERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
# The opcodes that can begin a container or an object in protocols 0 and 1, which have no header.
_OLD_OPENINGS = (b"(dp", b"(lp", b"((", b"(c", b"(i", b"]q", b"}q", b"c")
_HEAD_BYTES = 4096


def recognises(path: Path, head: bytes) -> bool:
    return head.startswith(tuple(_WRAPPERS)) or _is_pickle(head)


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    with path.open("rb") as file:
        magic = file.read(8)
    opener = next((w for m, w in _WRAPPERS.items() if magic.startswith(m)), None)
    trees = []
    with opener(path) if opener else path.open("rb") as file, refusing_pickle():
        head = file.read(_HEAD_BYTES)
        if not _is_pickle(head):
            raise NotALogError("a compressed file that holds no pickle")
        if b"joblib.numpy_pickle" in head:
            raise SourceError("It was written by joblib. Save it with pickle or np.savez instead.")
        size = _decoded_size(file, allowance) if opener else allowance.stored_bytes
        file.seek(0)
        while file.peek(1):
            trees.append(load_pickle(file, size))
    if len(trees) > 1 and all(_is_list_of_episodes(tree) for tree in trees):
        yield [element for tree in trees for element in tree]
    else:
        yield trees[0] if len(trees) == 1 else trees


def _decoded_size(file: IO[bytes], allowance: Allowance) -> int:
    """One pass that keeps nothing, so that sizes are known before anything is allocated."""
    while file.read(1 << 20):
        allowance.check_size(file.tell())
    return file.tell()


def _is_list_of_episodes(tree: Tree) -> bool:
    """Appended lists are joined, unless they hold single steps and so may each be an episode."""
    if not isinstance(tree, list) or not all(isinstance(element, dict) for element in tree):
        return False
    sized = (getattr(v, "ndim", 0) > 1 or isinstance(v, list) for e in tree[:1] for v in e.values())
    return any(sized) or not tree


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
