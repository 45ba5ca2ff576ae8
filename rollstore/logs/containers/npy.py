"""NPY arrays, as files of their own and as members of an NPZ."""

import ast
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from rollstore.episode import Values
from rollstore.errors import SourceError
from rollstore.logs.containers.pickle.load import load_pickle
from rollstore.logs.containers.zip_archives import map_file
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import AGAIN, Tree

MAGIC = b"\x93NUMPY"
_PREFIX_BYTES = 8  # The magic, and two bytes for the version.
_LONGEST_HEADER = 1 << 20  # A corrupt length must not cause a huge read.


@dataclass(frozen=True)
class Header:
    """What an NPY says of its array before the data."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    offset: int  # Where the data begins.

    @property
    def data_bytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def view(self, data: memoryview | Values) -> Values:
        """The array that lies at the start of `data`, which need not be aligned."""
        if not self.data_bytes:
            return np.zeros(self.shape, self.dtype)
        flat = np.frombuffer(data, self.dtype, prod(self.shape))
        return flat.reshape(self.shape, order=self.order)


def recognises(path: Path, head: bytes) -> bool:
    return head.startswith(MAGIC)


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    size = path.stat().st_size
    with path.open("rb") as file:
        header = read_header(file, size, "The array")
        if header.dtype.hasobject:
            tree = load_pickle(file, size)
        else:
            tree = header.view(map_file(file)[header.offset :])
            file.seek(header.offset + header.data_bytes)
        if file.tell() < size:
            raise SourceError(
                "More data follows its first array, as when np.save is called again on one open "
                "file. Save the arrays by name, with np.savez."
            )
    yield tree


def read_header(file: IO[bytes], size: int, subject: str) -> Header:
    """Parse a header of version 1, 2 or 3, and check it against the `size` of the whole NPY."""
    try:
        magic, major, _ = struct.unpack("6sBB", file.read(_PREFIX_BYTES))
        if magic != MAGIC or major not in (1, 2, 3):
            raise ValueError("no known NPY version")
        width = 2 if major == 1 else 4
        length = int.from_bytes(file.read(width), "little")
        if length > _LONGEST_HEADER:
            raise ValueError(f"{length} bytes long")
        text = file.read(length).decode("utf-8" if major == 3 else "latin1")
        dtype, shape, order = _parse(text)
        header = Header(
            dtype=dtype, shape=shape, order=order, offset=_PREFIX_BYTES + width + length
        )
    except (struct.error, ValueError, TypeError, LookupError, SyntaxError, RecursionError) as error:
        raise SourceError(f"{subject} has a corrupt header ({error}). {AGAIN}") from error
    if not dtype.hasobject and header.offset + header.data_bytes > size:
        raise SourceError(
            f"{subject} is truncated: it should hold {header.data_bytes:,} bytes, and has "
            f"{size - header.offset:,}. {AGAIN}"
        )
    return header


@lru_cache(maxsize=64)  # The files of one writer have few different headers.
def _parse(text: str) -> tuple[np.dtype[Any], tuple[int, ...], Literal["C", "F"]]:
    front, key, back = text.rpartition("'shape'")
    fields = ast.literal_eval(front + key + back.replace("L", ""))  # Python 2 wrote 3L.
    shape = tuple(fields["shape"])
    if not all(type(n) is int and n >= 0 for n in shape):
        raise ValueError(f"the shape {shape}")
    dtype = np.lib.format.descr_to_dtype(fields["descr"])
    return dtype, shape, "F" if fields["fortran_order"] else "C"
