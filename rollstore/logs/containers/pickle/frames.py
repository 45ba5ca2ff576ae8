"""Telling whether Python's fast unpickler, which is written in C, can be trusted with a file.

That one allocates whatever a corrupt size or memo index asks for, up to 64 GB for one wrong byte.
Since protocol 4, small values lie in frames and the memo is filled without indexes. So a file of
nothing but sound frames can ask for no more than it holds. Large values lie between the frames,
and a file that has them gains little from a faster unpickler.
"""

import pickle
import pickletools
import re
from collections import defaultdict
from functools import cache
from typing import IO

_LARGEST_FRAME = 1 << 20  # Python writes frames of about 64 KB.
_FRAME_SIZE_BYTES = 8
# The opcodes that write to a memo index, ask `copyreg` for real objects, hold Python 2's text, or
# belong outside frames.
_EXCLUDED = re.compile(r".*PUT|EXT\d|.*STRING|FRAME|PROTO|STOP")
_ALLOWED = {
    opcode.code.encode("latin1"): opcode.arg.n if opcode.arg else 0
    for opcode in pickletools.opcodes
    if not _EXCLUDED.fullmatch(opcode.name)
}
# The opcodes whose argument begins with its own length: in one byte, or in so many.
_SHORT = pickle.SHORT_BINBYTES + pickle.SHORT_BINUNICODE + pickle.LONG1
_LENGTH_BYTES = {pickle.BINBYTES: 4, pickle.BINUNICODE: 4, pickle.BYTEARRAY8: 8}


@cache
def _small_opcodes() -> re.Pattern[bytes]:
    """The pattern of a run of opcodes whose arguments are short or have fixed sizes."""
    by_size: dict[int, bytes] = defaultdict(bytes)
    for code, size in _ALLOWED.items():
        if size >= 0:
            by_size[size] += re.escape(code)
    kinds = [b"[%b]%b" % (codes, b"." * size) for size, codes in sorted(by_size.items())]
    counted = (b"%b.{%d}" % (re.escape(bytes([size])), size) for size in range(256))
    kinds.append(b"[%b](?:%b)" % (re.escape(_SHORT), b"|".join(counted)))
    return re.compile(b"(?:%b)*+" % b"|".join(kinds), re.DOTALL)


def is_all_frames(file: IO[bytes]) -> bool:
    """Whether the rest of a file is pickles whose values all lie in sound frames."""
    while code := file.read(1):
        if code == pickle.FRAME:
            size = int.from_bytes(file.read(_FRAME_SIZE_BYTES), "little")
            if size > _LARGEST_FRAME or not _is_sound(file.read(size), size):
                return False
        elif code == pickle.PROTO:
            file.read(1)
        elif code != pickle.STOP and _ALLOWED.get(code) != 0:  # A few last bytes get no frame.
            return False
    return True


def _is_sound(frame: bytes, size: int) -> bool:
    """Whether a frame is `size` bytes of whole opcodes, all of which are allowed."""
    at = 0
    while at < len(frame) and (run := _small_opcodes().match(frame, at)):
        at = run.end()
        if (width := _LENGTH_BYTES.get(frame[at : at + 1])) is None:
            break
        at += 1 + width + int.from_bytes(frame[at + 1 : at + 1 + width], "little")
    return at <= len(frame) == size and frame[at:] in (b"", pickle.STOP)
