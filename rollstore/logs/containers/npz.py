"""NPZ archives. Stored members are mapped in place, and deflated ones are streamed."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from rollstore.episode import Values
from rollstore.errors import SourceError
from rollstore.logs.arrays import StreamedArray, allocate
from rollstore.logs.containers import npy, zip_archives
from rollstore.logs.containers.pickle.load import load_pickle
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import NotALogError, Opaque, Tree

_PIECE_BYTES = 1 << 20
_SMALL_BYTES = 64 << 10  # A member up to this size is not worth a stream, and is read at once.


def recognises(path: Path, head: bytes) -> bool:
    return head.startswith(zip_archives.MAGIC)


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    """The archive's arrays. On exit, the CRC of each member that was read in part is checked."""
    with path.open("rb") as file:
        with zip_archives.refusing_zip("The NPZ"):
            archive = zipfile.ZipFile(file)
            mapped = zip_archives.map_file(file)
            zip_archives.check_directory(archive, mapped)
            members = [info for info in archive.infolist() if not info.is_dir()]
            allowance.check_size(sum(info.file_size for info in members))
            tree = {m.filename.removesuffix(".npy"): _member(archive, mapped, m) for m in members}
        if all(isinstance(value, Opaque) for value in tree.values()):
            raise NotALogError("a zip archive that holds no NumPy arrays")
        if len(tree) < len(members):
            raise SourceError("Two of its arrays have one name. Save each under its own name.")
        unnamed = list(tree) == [f"arr_{i}" for i in range(len(tree))]  # np.savez(file, a, b)
        if not unnamed:
            yield tree
        elif len(tree) > 1:
            yield tuple(tree.values())
        else:
            yield tree["arr_0"]
        for value in tree.values():
            if isinstance(value, _Inflated):
                value.finish()


def _member(archive: zipfile.ZipFile, mapped: memoryview, info: zipfile.ZipInfo) -> Tree:
    with archive.open(info) as stream:
        if stream.read(len(npy.MAGIC)) != npy.MAGIC and not info.filename.endswith(".npy"):
            return Opaque("a file that is not an array")
        stream.seek(0)
        header = npy.read_header(stream, info.file_size, f"Its array '{info.filename}'")
        if header.dtype.hasobject:
            tree = load_pickle(stream, info.file_size)
        elif info.compress_type == zipfile.ZIP_STORED:
            return header.view(zip_archives.stored_bytes(mapped, info)[header.offset :])
        elif _can_stream(header):
            return _Inflated(archive, info, header)
        else:
            data = allocate((header.data_bytes,), np.dtype(np.uint8))
            _read_into(data, stream)
            tree = header.view(data)
        _drain(stream)
        return tree


def _can_stream(header: npy.Header) -> bool:
    numbers = header.dtype.kind in "biufc"
    return numbers and header.order == "C" and header.data_bytes > _SMALL_BYTES


class _Inflated(StreamedArray):
    """A compressed member, which is decompressed as its rows are asked for."""

    def __init__(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo, header: npy.Header) -> None:
        super().__init__(header.shape, header.dtype)
        self._archive = archive
        self._info = info
        self._offset = header.offset
        self._stream: IO[bytes] | None = None

    def finish(self) -> None:
        if self._stream is not None:
            with self._stream, zip_archives.refusing_zip("The NPZ"):
                _drain(self._stream)

    def _fill(self, rows: Values) -> None:
        with zip_archives.refusing_zip("The NPZ"):
            if self._stream is None:
                self._stream = self._archive.open(self._info)
                self._stream.read(self._offset)
            _read_into(rows.reshape(-1).view(np.uint8), self._stream)

    def _close(self) -> None:
        if self._position == len(self):
            self.finish()
        elif self._stream is not None:
            self._stream.close()
        self._stream = None


def _read_into(target: Values, stream: IO[bytes]) -> None:
    for start in range(0, len(target), _PIECE_BYTES):
        piece = target[start : start + _PIECE_BYTES]
        data = stream.read(len(piece))
        if len(data) < len(piece):
            raise EOFError("an array ends early")
        piece[:] = np.frombuffer(data, np.uint8)


def _drain(stream: IO[bytes]) -> None:
    """Read a member to its end, which is where zipfile checks the CRC."""
    while stream.read(_PIECE_BYTES):
        pass
