"""What the containers that are zip archives share."""

import mmap
import struct
import zipfile
import zlib
from contextlib import AbstractContextManager
from lzma import LZMAError
from pathlib import Path
from typing import IO

from zlib_ng.zlib_ng import crc32  # About 8 times as fast as zlib's.

from rollstore.logs.tree import refusing

_END_MAGIC = b"PK\x05\x06"
MAGIC = (b"PK\x03\x04", _END_MAGIC)  # An empty archive is only its end record.
# Sizes and offsets that the zip format fixes.
_LOCAL_HEADER_BYTES = 30
_LOCAL_LENGTHS_AT = 26  # Those of the member's name and of its extra field.
_LONGEST_END = 22 + (1 << 16)  # The end record, and the comment that may follow it.
_END_COUNT_AT = 6  # The number of members, from after the end record's magic.
_ZIP64_COUNT = 0xFFFF  # The true number is in another record.


def refusing_zip(subject: str = "The zip archive") -> AbstractContextManager[None]:
    """Turn what reading a broken zip archive raises into a refusal."""
    # RuntimeError stands for encryption, or a compression method that Python lacks.
    broken = (zipfile.BadZipFile, zlib.error, LZMAError, struct.error, EOFError, ValueError)
    return refusing(subject, *broken, RuntimeError, OSError, OverflowError)


def member_names(path: Path, head: bytes) -> list[str]:
    """The names in a zip archive. Empty for any other file."""
    if not head.startswith(MAGIC):
        return []
    with refusing_zip(), zipfile.ZipFile(path) as archive:
        return archive.namelist()


def map_file(file: IO[bytes]) -> memoryview:
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def stored_bytes(mapped: memoryview, info: zipfile.ZipInfo, *, has_crc: bool = True) -> memoryview:
    """An uncompressed member, in place. Mapping skips zipfile's check of the CRC, so it is here."""
    # The local header's extra field can differ in length from the central directory's.
    name, extra = struct.unpack_from("<HH", mapped, info.header_offset + _LOCAL_LENGTHS_AT)
    start = info.header_offset + _LOCAL_HEADER_BYTES + name + extra
    data = mapped[start : start + info.file_size]
    if len(data) != info.file_size or (has_crc and crc32(data) != info.CRC):
        raise zipfile.BadZipFile(f"Bad CRC-32 for file {info.filename!r}")
    return data


def check_directory(archive: zipfile.ZipFile, mapped: memoryview) -> None:
    """Refuse an archive whose directory is damaged.

    No checksum covers the directory, and one wrong length in it hides the members after it.
    """
    end = bytes(mapped[-_LONGEST_END:]).rpartition(_END_MAGIC)[2]
    (count,) = struct.unpack_from("<H", end, _END_COUNT_AT)
    if count not in (len(archive.infolist()), _ZIP64_COUNT):
        raise zipfile.BadZipFile(f"it lists {len(archive.infolist())} of its {count} members")
    for info in archive.infolist():
        archive.open(info).close()  # Compares the name with the one in the member's own header.
