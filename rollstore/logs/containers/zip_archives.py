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

MAGIC = (b"PK\x03\x04", b"PK\x05\x06")


def refusing_zip(subject: str = "The zip archive") -> AbstractContextManager[None]:
    # RuntimeError stands for encryption, or a compression method that Python lacks.
    broken = (zipfile.BadZipFile, zlib.error, LZMAError, struct.error, EOFError, ValueError)
    return refusing(subject, *broken, RuntimeError, OSError, OverflowError)


def member_names(path: Path, head: bytes) -> list[str]:
    """Empty unless the file is a zip archive."""
    if not head.startswith(MAGIC):
        return []
    with refusing_zip(), zipfile.ZipFile(path) as archive:
        return archive.namelist()


def map_file(file: IO[bytes]) -> memoryview:
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def stored_bytes(mapped: memoryview, info: zipfile.ZipInfo, *, has_crc: bool = True) -> memoryview:
    """An uncompressed member, in place. Mapping skips zipfile's check of the CRC, so it is here."""
    # The local header's extra field can differ in length from the central directory's.
    name, extra = struct.unpack_from("<HH", mapped, info.header_offset + 26)
    start = info.header_offset + 30 + name + extra
    data = mapped[start : start + info.file_size]
    if len(data) != info.file_size or (has_crc and crc32(data) != info.CRC):
        raise zipfile.BadZipFile(f"Bad CRC-32 for file {info.filename!r}")
    return data


def check_directory(archive: zipfile.ZipFile, mapped: memoryview) -> None:
    """No checksum covers the directory, and one wrong length in it hides the members after it."""
    end = bytes(mapped[-(1 << 16) - 22 :]).rpartition(b"PK\x05\x06")[2]
    (count,) = struct.unpack_from("<H", end, 6)
    if count not in (len(archive.infolist()), 0xFFFF):
        raise zipfile.BadZipFile(f"it lists {len(archive.infolist())} of its {count} members")
    for info in archive.infolist():
        archive.open(info).close()  # Compares the name with the one in the member's own header.
