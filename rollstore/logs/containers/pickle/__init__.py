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
from rollstore.logs.containers.pickle.load import load_appended, refusing_pickle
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
_PIECE_BYTES = 1 << 20
# Plain text can parse as a few opcodes by chance, so it takes this many to make an old pickle.
_FEWEST_OPCODES = 3
_FEWEST_OPCODES_BEFORE_ERROR = 6


def recognises(path: Path, head: bytes) -> bool:
    return head.startswith(tuple(_WRAPPERS)) or _is_pickle(head)


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    with path.open("rb") as file:
        magic = file.read(8)
    opener = next((opens for mark, opens in _WRAPPERS.items() if magic.startswith(mark)), None)
    with opener(path) if opener else path.open("rb") as file, refusing_pickle():
        head = file.read(_HEAD_BYTES)
        if not _is_pickle(head):
            raise NotALogError("a compressed file that holds no pickle")
        if b"joblib.numpy_pickle" in head:
            raise SourceError("It was written by joblib. Save it with pickle or np.savez instead.")
        size = _decoded_size(file, allowance) if opener else allowance.stored_bytes
        trees = load_appended(file, size)
    if len(trees) > 1 and all(_is_list_of_episodes(tree) for tree in trees):
        yield [element for tree in trees for element in tree]
    else:
        yield trees[0] if len(trees) == 1 else trees


def _decoded_size(file: IO[bytes], allowance: Allowance) -> int:
    """The decompressed size. It takes a pass of its own, to be known before any allocation."""
    while file.read(_PIECE_BYTES):
        allowance.check_size(file.tell())
    return file.tell()


def _is_list_of_episodes(tree: Tree) -> bool:
    """Whether an appended pickle lists episodes. A list of single steps may itself be one."""
    if not isinstance(tree, list) or not all(isinstance(element, dict) for element in tree):
        return False
    if not tree:
        return True
    return any(getattr(v, "ndim", 0) > 1 or isinstance(v, list) for v in tree[0].values())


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
        return opcodes >= _FEWEST_OPCODES_BEFORE_ERROR
    return opcodes >= _FEWEST_OPCODES
