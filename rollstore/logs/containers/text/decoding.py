"""The text of a file, whatever its compression and its encoding."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import pyarrow as pa

from rollstore.errors import SourceError
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import refusing

_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError)
_DAMAGE = (*_ERRORS, zipfile.BadZipFile, pa.ArrowException)
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")
_WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff")
_HEAD_BYTES = 1 << 16
_PIECE_BYTES = 1 << 20


@contextmanager
def _only_member(path: Path) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive:
        [name] = (n for n in archive.namelist() if not n.startswith("__MACOSX/") and n[-1:] != "/")
        with archive.open(name) as file:
            yield file


_OPENERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(path, compression="zstd"),
    b"PK\x03\x04": _only_member,
    b"": lambda path: path.open("rb"),
}


def opening(path: Path, head: bytes) -> str:
    """Roughly how a file's text begins. Empty if it holds no text."""
    try:
        with _opened(path, head) as file:
            start: bytes = file.read(_HEAD_BYTES)
    except _DAMAGE:
        return ""
    if start.startswith(_WIDE_MARKS):
        start = start[2:].replace(b"\0", b"")
    elif _CONTROL.search(start[: len(head)]):
        return ""
    return start.decode("utf-8-sig", "ignore").lstrip()


def read_text(path: Path, allowance: Allowance) -> str:
    with path.open("rb") as file:
        head = file.read(8)
    with refusing("The compressed text", *_DAMAGE), _opened(path, head) as file:
        return decode(read_within(file, allowance))


def read_within(file: IO[bytes], allowance: Allowance, spent: int = 0) -> bytes:
    """All of a stream, unless that and the bytes already `spent` pass the limits."""
    pieces = []
    while piece := file.read(_PIECE_BYTES):
        allowance.check_size(spent := spent + len(piece))
        pieces.append(piece)
    return b"".join(pieces)


def decode(data: bytes) -> str:
    # Numbers and brackets look like noise to the library, so no amount of that rules a reading out.
    found = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    )
    if not found:
        raise SourceError('Its text is in no known encoding. Save it as UTF-8 ("CSV UTF-8").')
    # The library may rate UTF-8 with a rare sign as better text in Windows-1252.
    first = min(found, key=lambda reading: _ENCODINGS.index(reading.encoding))
    return str(first).removeprefix("\ufeff")


def _opened(path: Path, head: bytes) -> Any:
    return next(opens for mark, opens in _OPENERS.items() if head.startswith(mark))(path)
