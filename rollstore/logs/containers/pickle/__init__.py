"""Pickle and joblib files: plain or compressed, with one pickle or several appended."""

import bz2
import gzip
import lzma
import pickletools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from rollstore.logs.containers.pickle.load import load_appended, refusing_pickle
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import NotALogError, Tree

_WRAPPERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
# Codecs of joblib and pandas. Their marks are short or common, so only a pickle inside them counts.
_OTHER_WRAPPERS: dict[bytes, Callable[[Path], Any]] = {
    b"x": partial(pa.input_stream, compression="gzip"),  # zlib, which this decoder takes too.
    b"]\x00": lzma.open,
    b"\x04\x22\x4d\x18": partial(pa.input_stream, compression="lz4"),
    b"\x28\xb5\x2f\xfd": partial(pa.input_stream, compression="zstd"),
}
_PROTOCOLS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
# The opcodes that can begin a container or an object in protocols 0 and 1, which have no header.
_OLD_OPENINGS = (b"(dp", b"(lp", b"((", b"(c", b"(i", b"]q", b"}q", b"c")
_HEAD_BYTES = 4096
_PIECE_BYTES = 1 << 20
# Plain text can parse as a few opcodes by chance, so it takes this many to make an old pickle.
_FEWEST_OPCODES = 3
_FEWEST_OPCODES_BEFORE_ERROR = 6


def recognises(path: Path, head: bytes) -> bool:
    if (opener := _opener(head, _OTHER_WRAPPERS)) is None:
        return head.startswith(tuple(_WRAPPERS)) or _is_pickle(head)
    try:
        with opener(path) as file:
            return file.read(2) in _PROTOCOLS
    except (OSError, EOFError, lzma.LZMAError):
        return path.suffix == ".joblib"  # It is damaged, so only its name can tell.


def has_other_codec(path: Path) -> bool:
    with path.open("rb") as file:
        return _opener(file.read(_HEAD_BYTES), _OTHER_WRAPPERS) is not None


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    with ExitStack() as stack, refusing_pickle():
        file: Any = stack.enter_context(path.open("rb"))
        size = allowance.stored_bytes
        if opener := _opener(file.read(_HEAD_BYTES), _WRAPPERS | _OTHER_WRAPPERS):
            file = stack.enter_context(tempfile.TemporaryFile())
            size = _decompress(stack.enter_context(opener(path)), file, allowance)
        trees = load_appended(file, size)
    if len(trees) > 1 and all(_is_list_of_episodes(tree) for tree in trees):
        yield [element for tree in trees for element in tree]
    else:
        yield trees[0] if len(trees) == 1 else trees


def _opener(
    head: bytes, wrappers: dict[bytes, Callable[[Path], Any]]
) -> Callable[[Path], Any] | None:
    return next((opens for mark, opens in wrappers.items() if head.startswith(mark)), None)


def _decompress(source: IO[bytes], target: IO[bytes], allowance: Allowance) -> int:
    """Copy a pickle out of its wrapper, so that its size is known before any allocation."""
    piece = source.read(_HEAD_BYTES)
    if not _is_pickle(piece):
        raise NotALogError("a compressed file that holds no pickle")
    while piece:
        allowance.check_size(target.tell() + len(piece))
        target.write(piece)
        piece = source.read(_PIECE_BYTES)
    return target.tell()


def _is_list_of_episodes(tree: Tree) -> bool:
    """Whether an appended pickle lists episodes. A list of single steps may itself be one."""
    if not isinstance(tree, list) or not all(isinstance(element, dict) for element in tree):
        return False
    if not tree:
        return True
    return any(getattr(v, "ndim", 0) > 1 or isinstance(v, list) for v in tree[0].values())


def _is_pickle(head: bytes) -> bool:
    if head[:1] == b"\x80":
        return head.startswith(_PROTOCOLS)
    if not head.startswith(_OLD_OPENINGS):
        return False
    opcodes = 0
    try:
        for _ in pickletools.genops(head):
            opcodes += 1
    except ValueError:  # The head stops in mid-pickle, or this is text.
        return opcodes >= _FEWEST_OPCODES_BEFORE_ERROR
    return opcodes >= _FEWEST_OPCODES
