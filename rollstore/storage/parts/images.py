"""Reading images across parts: as they are stored, or as pixels at some size."""

from collections.abc import Iterator, Sequence

import numpy as np

from rollstore.cameras.decoding import pixel_blocks, pixels
from rollstore.cameras.frames import frames_dtype
from rollstore.episode import Camera, Ints, Size, Values, groups_of, ranges
from rollstore.storage.parts.rows import PartRows
from rollstore.storage.parts.stored_array import StoredArray
from rollstore.storage.parts.stored_camera import StoredCamera

_FRAMES_AT_ONCE = 1 << 16  # Even undecoded, a frame takes some hundred bytes.


class _AcrossParts:
    def __init__(self, arrays: Sequence[StoredArray]) -> None:
        self._parts = [
            each if isinstance(each, StoredCamera) else PartRows([each]) for each in arrays
        ]
        sizes = np.array([array.layout.rows for array in arrays])
        self.firsts: Ints = np.cumsum(sizes) - sizes

    def _by_part(self, rows: Ints) -> Iterator[tuple[Ints, Values]]:
        """For each part with some of these rows: their positions, and their stored values."""
        parts = self.firsts.searchsorted(rows, "right") - 1
        for part in np.unique(parts).tolist():
            at = np.flatnonzero(parts == part)
            yield at, self._parts[part].take(rows[at] - self.firsts[part])


class FrameRows(_AcrossParts):
    """Like `PartRows`, for a camera that every part has encoded."""

    def __init__(self, arrays: Sequence[StoredArray], camera: Camera) -> None:
        super().__init__(arrays)
        self.field, self.dtype = camera, frames_dtype(camera)

    def take(self, rows: Ints) -> Values:
        out = np.empty(len(rows), self.dtype)
        for at, frames in self._by_part(rows):
            out[at] = frames
        return out


class PixelRows(_AcrossParts):
    """Like `PartRows`, for images that need decoding or resizing. Some parts may have them raw."""

    def __init__(self, arrays: Sequence[StoredArray], size: Size | None) -> None:
        super().__init__(arrays)
        self.field, self._size = arrays[0].field.at(size), size

    def take(self, rows: Ints) -> Values:
        out = np.empty((len(rows), *self.field.shape), self.field.dtype)
        for at, stored in self._by_part(rows):
            if len(at) == len(rows):
                return pixels(stored, self._size)
            out[at] = pixels(stored, self._size)
        return out

    def blocks(self, firsts: Ints, lengths: Ints) -> Iterator[Values]:
        numbers = self.firsts.searchsorted(firsts, "right") - 1
        for run in np.split(np.arange(len(firsts)), np.flatnonzero(np.diff(numbers)) + 1):
            if len(run):
                number = numbers[run[0]]
                for stored in _blocks(
                    self._parts[number], firsts[run] - self.firsts[number], lengths[run]
                ):
                    yield from pixel_blocks(stored, self._size)


def _blocks(part: StoredCamera | PartRows, firsts: Ints, lengths: Ints) -> Iterator[Values]:
    if isinstance(part, PartRows):
        return part.blocks(firsts, lengths)
    return (part.take(ranges(firsts[g], lengths[g])) for g in groups_of(lengths, _FRAMES_AT_ONCE))


def stored_rows(arrays: Sequence[StoredArray]) -> PartRows | FrameRows:
    """A field as these parts of one signature store it, which is what copies and hashes take."""
    field = arrays[0].field
    return FrameRows(arrays, field) if isinstance(field, Camera) else PartRows(arrays)


def served_rows(arrays: Sequence[StoredArray], size: Size | None) -> PartRows | PixelRows:
    """A field as users see it."""
    is_plain = size is None and not any(isinstance(array, StoredCamera) for array in arrays)
    return PartRows(arrays) if is_plain else PixelRows(arrays, size)
