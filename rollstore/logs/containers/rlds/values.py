"""Giving the flat lists of a record the shapes and dtypes of their features.

A feature's values are first lined up along one axis, however many sequences they lie in. That axis
is then divided as the sequences say.
"""

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np

from rollstore.cameras.frames import FrameError
from rollstore.cameras.pictures import picture_camera
from rollstore.episode import Values, camera_of
from rollstore.errors import SourceError
from rollstore.logs.arrays import SLAB_BYTES, Array, Computed, unrolled
from rollstore.logs.cameras import as_camera, rgba_pixels
from rollstore.logs.containers.rlds.features import UNKNOWN, Feature
from rollstore.logs.containers.rlds.records import Kind, StoredList
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import Opaque, Tree, refusing

_RAGGED = Opaque("rows of different shapes")
_DTYPES = {
    name: np.dtype(name)
    for name in ["bool", "float16", "float32", "float64", "complex64", "complex128"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
}


class Record:
    """Takes the features out of one record. What is left in `lists` has not been described."""

    def __init__(self, lists: dict[str, StoredList], allowance: Allowance) -> None:
        self.lists, self._allowance = lists, allowance
        self._inflated = 0  # The bytes that were decompressed only to learn a size.

    def take(self, key: str, feature: Feature, count: int | None = None) -> Tree:
        """A feature's array or single value. `count` is the length of its sequence, if known."""
        if feature.kind not in ("tensor", "image"):
            self.lists = {k: v for k, v in self.lists.items() if not f"{k}/".startswith(f"{key}/")}
            return Opaque(f"a TFDS feature of the kind '{feature.kind}', which is not read")
        try:
            rows = self._lined_up(key, feature, count if feature.sequences else 1)
            for level in reversed(range(feature.sequences - 1)):
                lengths = self._list(f"{key}/ragged_row_lengths_{level}", Kind.INTEGERS).numbers()
                rows = rows if isinstance(rows, Opaque) else _divided(key, rows, lengths)
        except KeyError:
            return Opaque("no values in some episodes")
        if feature.sequences or isinstance(rows, Opaque):
            return rows
        if len(rows) != 1:
            raise _mismatch(key, f"{len(rows):,} values where one is described")
        if camera_of(rows):
            return Opaque("a single picture")
        return unrolled(rows) if rows.ndim > 1 else rows[:][0]

    def _list(self, key: str, kind: Kind) -> StoredList:
        stored = self.lists.pop(key)
        if stored.count and stored.kind != kind:
            raise _mismatch(key, f"{stored.kind.name.lower()} in place of {kind.name.lower()}")
        return stored

    def _lined_up(self, key: str, feature: Feature, count: int | None) -> Array | Opaque:
        flat, count = ("/ragged_flat_values", None) if feature.sequences > 1 else ("", count)
        if feature.kind == "image":
            return _pictures(key, self._list(key + flat, Kind.BYTES), feature)
        if feature.dtype in ("string", "object", "str"):
            return _strings(key, self._list(key + flat, Kind.BYTES), feature.shape, count)
        if (dtype := _DTYPES.get(feature.dtype)) is None:
            self.lists.pop(key + flat)
            return Opaque(f"values of dtype {feature.dtype}")
        if feature.encoding == "none":
            stored = self._list(key + flat, Kind.FLOATS if dtype.kind == "f" else Kind.INTEGERS)
            return _numbers(key, stored, _fitted(key, stored.count, feature.shape, count), dtype)
        decode = _inflated if feature.encoding == "zlib" else lambda data: iter([data])
        shape = feature.shape
        if shape.count(UNKNOWN) > 1:  # Then TFDS keeps each value's shape beside it.
            stored = self._list(f"{key}/value{flat}", Kind.BYTES)
            sizes = self._list(f"{key}/shape{flat}", Kind.INTEGERS).numbers()
            shapes = set(map(tuple, sizes.reshape(-1, len(shape)).tolist()))
        else:
            stored = self._list(key + flat, Kind.BYTES)
            unsized = stored.strings(0, stored.count if UNKNOWN in shape else 0)
            counts = {self._size(decode(data)) // dtype.itemsize for data in unsized}
            shapes = {_fitted(key, each, shape, 1)[1:] for each in counts}
        if len(shapes) > 1:
            return _RAGGED
        shape = tuple(max(size, 0) for size in next(iter(shapes), shape))
        return _decoded(key, stored, shape, dtype, decode)

    def _size(self, pieces: Iterator[bytes]) -> int:
        before = self._inflated
        for piece in pieces:
            self._inflated += len(piece)
            self._allowance.check_size(self._inflated)
        return self._inflated - before


def _mismatch(key: str, found: str) -> SourceError:
    return SourceError(
        f"It is an RLDS shard that does not match the features.json beside it: '{key}' has "
        f"{found}. Use the features.json that was written with it."
    )


def _fitted(key: str, size: int, shape: tuple[int, ...], count: int | None) -> tuple[int, ...]:
    """The shape of `size` values, in rows of this shape. `count` rows settle an unknown axis."""
    whole = ((count or UNKNOWN) if UNKNOWN in shape else UNKNOWN, *shape)
    known = prod(each for each in whole if each != UNKNOWN)
    if size and (whole.count(UNKNOWN) > 1 or not known or size % known):
        raise _mismatch(key, f"{size:,} values, which do not make rows of the shape {shape}")
    if not size:  # An axis of size 0 leaves the number of rows open.
        return ((count or 0) if min(shape, default=1) < 1 else 0, *(max(n, 0) for n in shape))
    return tuple(size // known if each == UNKNOWN else each for each in whole)


def _lazy(
    key: str, shape: tuple[int, ...], dtype: np.dtype[Any], flat: Callable[[int, int], Values]
) -> Array:
    """An array whose rows a function gives without their shape."""

    def rows(start: int, stop: int) -> Values:
        with refusing(f"Its RLDS feature '{key}'", ValueError, zlib.error):
            return flat(start, stop).reshape(stop - start, *shape[1:])

    return Computed(shape, dtype, rows)


def _numbers(key: str, stored: StoredList, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """A record widens integers to int64, and holds all floats as float32."""
    width = prod(shape[1:])

    def flat(start: int, stop: int) -> Values:
        wide = stored.numbers()[start * width : stop * width]
        with np.errstate(all="ignore"):
            values = wide.astype(dtype)
            if not np.array_equal(values.astype(wide.dtype), wide, equal_nan=True):
                raise _mismatch(key, f"values that are not {dtype}")
        return values

    return _lazy(key, shape, dtype, flat)


def _decoded(
    key: str,
    stored: StoredList,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    decode: Callable[[bytes], Iterator[bytes]],
) -> Array:
    """Rows of this shape that are each a string of bytes, which `decode` gives in pieces."""
    size = prod(shape) * dtype.itemsize

    def flat(start: int, stop: int) -> Values:
        data = bytearray()
        for number, row in enumerate(stored.strings(start, stop), 1):
            for piece in decode(row):
                data += piece
                if len(data) > number * size:
                    break
            if len(data) != number * size:
                raise _mismatch(key, f"a value that is not {dtype} of the shape {shape}")
        return np.frombuffer(data, dtype)

    return _lazy(key, (stored.count, *shape), dtype, flat)


def _inflated(data: bytes) -> Iterator[bytes]:
    stream = zlib.decompressobj()
    while not stream.eof:
        piece = stream.decompress(data, SLAB_BYTES)
        if not (piece or stream.eof):
            raise ValueError("a compressed value ends early")
        data = stream.unconsumed_tail
        yield piece


def _files(stored: StoredList) -> Array:
    def rows(start: int, stop: int) -> Values:
        return np.fromiter(stored.strings(start, stop), object)

    return Computed((stored.count,), np.dtype(object), rows)


def _strings(
    key: str, stored: StoredList, shape: tuple[int, ...], count: int | None
) -> Array | Opaque:
    """Text, or a camera where a dataset has declared its picture files as strings."""
    whole = _fitted(key, stored.count, shape, count)
    width = prod(whole[1:])
    if width == 1 and (camera := as_camera(_files(stored))) is not None:
        return camera

    def flat(start: int, stop: int) -> Values:
        return np.fromiter(map(bytes.decode, stored.strings(start * width, stop * width)), object)

    try:
        flat(0, whole[0])
    except UnicodeError:
        return Opaque("bytes that are not UTF-8 text")
    return _lazy(key, whole, np.dtype(object), flat)


def _pictures(key: str, stored: StoredList, feature: Feature) -> Array | Opaque:
    """A camera, or the pixels of images that a camera cannot hold, which have four bytes each.

    TFDS writes a float32 image, such as depth, as a PNG file whose RGBA bytes are the floats.
    """
    form = feature.dtype, *feature.shape[2:]
    if not stored.count:
        return np.empty(0, np.uint8)
    if form in (("float32", 1), ("float32",), ("uint8", 4)):
        try:
            size = picture_camera(next(stored.strings(0, 1))).shape[:2]
        except FrameError as error:
            return Opaque(str(error))
        shape, dtype = (*size, *feature.shape[2:]), _DTYPES[feature.dtype]
        return _decoded(key, stored, shape, dtype, partial(_rgba, size))
    if feature.dtype not in ("uint8", "uint16") or feature.shape[2:] in ((2,), (4,)):
        return Opaque(f"{feature.dtype} images of the shape {feature.shape}")
    camera = as_camera(_files(stored))
    return Opaque("images that are no JPEG or PNG files") if camera is None else camera


def _rgba(size: tuple[int, ...], file: bytes) -> Iterator[bytes]:
    yield rgba_pixels(file, size).tobytes()


def _divided(key: str, rows: Array, lengths: Values) -> Array | Opaque:
    """The rows in groups of these lengths, which must all be equal."""
    if lengths.min(initial=0) < 0 or sum(lengths.tolist()) != len(rows):
        raise _mismatch(key, "sequences whose lengths do not add up")
    if camera_of(rows):
        return Opaque("a sequence of pictures in each row")
    width = int(lengths.max(initial=0))
    if (lengths != width).any():
        return _RAGGED
    shape = (len(lengths), width, *rows.shape[1:])
    return _lazy(key, shape, rows.dtype, lambda start, stop: rows[start * width : stop * width])
