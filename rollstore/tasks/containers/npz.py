"""NPZ archives. Stored members are mapped in place, and deflated ones are streamed."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from rollstore.episode import Values
from rollstore.errors import SourceError
from rollstore.tasks.arrays import LazyArray, allocate, row_bytes
from rollstore.tasks.containers import npy
from rollstore.tasks.containers.pickles import load_pickle
from rollstore.tasks.containers.tree import NotALogError, Opaque, Tree

_PIECE_BYTES = 1 << 20


def recognises(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


@contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    """Leaving the block checks the CRC of each streamed member that was used."""
    with path.open("rb") as file:
        with _refusing():
            archive, mapped = zipfile.ZipFile(file), npy.map_file(file)
            members = [info for info in archive.infolist() if not info.is_dir()]
            tree = {m.filename.removesuffix(".npy"): _member(archive, mapped, m) for m in members}
        if any(member.filename.endswith("/data.pkl") for member in members):
            raise SourceError(
                "It was written by torch.save, which rollstore does not read. If it holds "
                "episodes and not model weights, save them as NumPy arrays in an NPZ."
            )
        if all(isinstance(value, Opaque) for value in tree.values()):
            raise NotALogError("a zip archive that holds no NumPy arrays")
        if len(tree) < len(members):
            raise SourceError("Two of its arrays have one name. Save each under its own name.")
        yield tree["arr_0"] if list(tree) == ["arr_0"] else tree  # np.savez(file, episodes)
        for value in tree.values():
            if isinstance(value, _Streamed):
                value.finish()


def _member(archive: zipfile.ZipFile, mapped: memoryview, info: zipfile.ZipInfo) -> Tree:
    with archive.open(info) as stream:
        if stream.read(len(npy.MAGIC)) != npy.MAGIC and not info.filename.endswith(".npy"):
            return Opaque("a file that is not an array")
        stream.seek(0)
        header = npy.read_header(stream, info.file_size, f"Its array '{info.filename}'")
        if header.dtype.hasobject:
            tree = load_pickle(stream)
        elif info.compress_type == zipfile.ZIP_STORED:
            return header.view(_stored_bytes(mapped, info)[header.offset :])
        elif _can_stream(header):
            return _Streamed(archive, info, header)
        else:
            data = allocate((header.data_bytes,), np.dtype(np.uint8))
            _fill(data, stream)
            tree = header.view(data)
        _drain(stream)
        return tree


def _can_stream(header: npy.Header) -> bool:
    numbers = header.dtype.kind in "biufc"
    return numbers and header.order == "C" and header.data_bytes > _PIECE_BYTES


def _stored_bytes(mapped: memoryview, info: zipfile.ZipInfo) -> memoryview:
    # The local header's extra field can differ in length from the central directory's.
    name, extra = struct.unpack_from("<HH", mapped, info.header_offset + 26)
    start = info.header_offset + 30 + name + extra
    data = mapped[start : start + info.file_size]
    if len(data) != info.file_size or zlib.crc32(data) != info.CRC:
        raise zipfile.BadZipFile(f"Bad CRC-32 for file {info.filename!r}")
    return data


class _Streamed(LazyArray):
    """Keeps only the rows last asked for. Going back before them inflates from the start."""

    def __init__(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo, header: npy.Header) -> None:
        self.shape, self.dtype = header.shape, header.dtype
        self._stream = archive.open(info)
        self._offset = header.offset
        self._first = 0
        self._held = self[0:0]

    def read(self, start: int, stop: int) -> Values:
        if start < self._first or stop > self._first + len(self._held):
            overlap = self._held[start - self._first :] if start >= self._first else self[0:0]
            rows = allocate((stop - start, *self.shape[1:]), self.dtype)
            rows[: len(overlap)] = overlap
            with _refusing():
                self._stream.seek(self._offset + (start + len(overlap)) * row_bytes(self))
                _fill(rows[len(overlap) :].reshape(-1).view(np.uint8), self._stream)
            self._first, self._held = start, rows
        return self._held[start - self._first : stop - self._first]

    def finish(self) -> None:
        with self._stream, _refusing():
            if self._stream.tell():
                _drain(self._stream)


def _fill(target: Values, stream: IO[bytes]) -> None:
    for start in range(0, len(target), _PIECE_BYTES):
        piece = target[start : start + _PIECE_BYTES]
        data = stream.read(len(piece))
        if len(data) < len(piece):
            raise EOFError("an array ends early")
        piece[:] = np.frombuffer(data, np.uint8)


def _drain(stream: IO[bytes]) -> None:
    """zipfile checks the CRC when it reaches a member's end."""
    while stream.read(_PIECE_BYTES):
        pass


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError) as error:
        raise SourceError(f"The NPZ is truncated or corrupt ({error}). {npy.AGAIN}") from error
    except RuntimeError as error:  # Encryption, or a compression method that Python lacks.
        raise SourceError(
            f"The NPZ cannot be unpacked ({error}). Save it again with np.savez."
        ) from error
