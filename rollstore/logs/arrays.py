"""Arrays that are read a slice at a time, so that a log need not fit in memory."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from rollstore.episode import Bools, Ints, Values, camera_of, ranges

SLAB_BYTES = 16 << 20  # Small enough that a few temporary copies of a slab do no harm.
_LARGEST_IN_MEMORY = 256 << 20  # In bytes. `allocate` puts a larger array in a file.


class LazyArray(ABC):
    """Like an ndarray, but it can only be sliced, and only along its first axis."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @abstractmethod
    def read(self, start: int, stop: int) -> Values:
        """The rows from `start` to `stop`, at least one. Ascending order is fastest."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Values:
        start, stop, _ = rows.indices(len(self))
        if start >= stop:
            return np.empty((0, *self.shape[1:]), self.dtype)
        return self.read(start, stop)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Values:
        return np.asarray(self[:], dtype)


Array = Values | LazyArray
ARRAYS = (np.ndarray, LazyArray)  # For `isinstance`.


class Joined(LazyArray):
    """Arrays of one dtype and row shape, end to end."""

    def __init__(self, pieces: Sequence[Array]) -> None:
        self._pieces = pieces
        self._edges = np.cumsum([0, *map(len, pieces)])
        self.shape = (int(self._edges[-1]), *pieces[0].shape[1:])
        self.dtype = pieces[0].dtype

    def read(self, start: int, stop: int) -> Values:
        first, last = _overlapping(self._edges, start, stop)
        spans = zip(self._pieces[first:last], self._edges[first:last].tolist(), strict=True)
        slices = [piece[max(start - edge, 0) : stop - edge] for piece, edge in spans]
        return slices[0] if len(slices) == 1 else np.concatenate(slices)


class Spliced(LazyArray):
    """Ascending runs of rows of another array, end to end."""

    def __init__(self, base: Array, starts: Ints, lengths: Ints) -> None:
        self._base = base
        self._starts = starts
        self._edges = np.append(0, np.cumsum(lengths))
        self.shape = (int(self._edges[-1]), *base.shape[1:])
        self.dtype = base.dtype

    def read(self, start: int, stop: int) -> Values:
        if len(self._starts) == 1:
            return self._base[int(self._starts[0]) + start : int(self._starts[0]) + stop]
        first, last = _overlapping(self._edges, start, stop)
        edges = self._edges[first : last + 1].clip(start, stop)
        starts = self._starts[first:last] + (edges[:-1] - self._edges[first:last])
        lengths = np.diff(edges)
        span = self._base[int(starts[0]) : int(starts[-1] + lengths[-1])]
        return span if len(span) == stop - start else span[ranges(starts - starts[0], lengths)]


class Computed(LazyArray):
    """Rows that a function supplies, given where they start and stop."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], rows: Callable[[int, int], Values]
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._rows = rows

    def read(self, start: int, stop: int) -> Values:
        return self._rows(start, stop)


class StreamedArray(LazyArray):
    """An array that can only be decoded from front to back, such as a compressed one.

    It keeps only the rows last asked for. Going back before them decodes from the start again.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self._position = 0  # The row that the stream decodes next.
        self._held = self[0:0]  # The rows just before that one.

    @abstractmethod
    def _fill(self, rows: Values) -> None:
        """Decode the next rows, opening the stream if it is closed."""

    @abstractmethod
    def _close(self) -> None:
        """Close the stream, so that the next `_fill` starts at the first row."""

    def read(self, start: int, stop: int) -> Values:
        if start < self._position - len(self._held):
            self._rewind()
        first = self._position - len(self._held)
        if stop <= self._position:
            return self._held[start - first : stop - first]
        overlap = self._held[start - first :]
        for skipped in slabs(self, self._position, start):
            self._fill(allocate((skipped.stop - skipped.start, *self.shape[1:]), self.dtype))
        rows = allocate((stop - start, *self.shape[1:]), self.dtype)
        rows[: len(overlap)] = overlap
        self._fill(rows[len(overlap) :])
        self._held = rows
        self._position = stop
        if stop == len(self):  # A source can have thousands of arrays, so none may linger.
            self._rewind()
        return rows

    def _rewind(self) -> None:
        self._close()
        self._held = self[0:0]
        self._position = 0


def mapped(array: Array, function: Callable[[Values], Values]) -> Array:
    """Apply a function that treats each row on its own, without reading any yet."""
    sample = function(array[0:0])
    shape = (len(array), *sample.shape[1:])
    return Computed(shape, sample.dtype, lambda start, stop: function(array[start:stop]))


def unrolled(array: Array) -> Array:
    """An array of shape (a, b, ...) as one of shape (a * b, ...), without reading it yet."""
    width, rest = array.shape[1], array.shape[2:]

    def rows(start: int, stop: int) -> Values:
        first = start // width
        flat = array[first : (stop + width - 1) // width].reshape(-1, *rest)
        return flat[start - first * width : stop - first * width]

    return Computed((len(array) * width, *rest), array.dtype, rows)


def window(array: Array, start: int, stop: int) -> Array:
    """Some rows of an array, without reading them yet."""
    if isinstance(array, np.ndarray):
        return array[start:stop]
    return Spliced(array, np.array([start]), np.array([stop - start]))


def rows_at(array: Array, rows: Ints) -> Array:
    """The rows with these numbers, which ascend and may repeat, without reading them yet."""

    def read(start: int, stop: int) -> Values:
        wanted = rows[start:stop]
        picked = np.empty((len(wanted), *array.shape[1:]), array.dtype)
        for span in slabs(array, int(wanted[0]), int(wanted[-1]) + 1):
            low, high = wanted.searchsorted([span.start, span.stop])
            picked[low:high] = array[span][wanted[low:high] - span.start]
        return picked

    return Computed((len(rows), *array.shape[1:]), array.dtype, read)


def is_text(array: Array) -> bool:
    """Whether an array holds no numbers. Once a log is flattened, that is text or frames."""
    return array.dtype.kind == "O"


def row_bytes(array: Array) -> int:
    """The size of a row. A frame counts as its pixels, so that cameras are read last and least."""
    camera = camera_of(array)
    return camera.row_bytes if camera else array.dtype.itemsize * prod(array.shape[1:])


def slabs(array: Array, start: int = 0, stop: int | None = None) -> Iterator[slice]:
    """Slices that cover some rows, each small enough to make temporary copies of."""
    stop = len(array) if stop is None else stop
    step = max(SLAB_BYTES // max(row_bytes(array), 1), 1)
    return (slice(low, min(low + step, stop)) for low in range(start, stop, step))


def flat_rows(values: Values) -> Values:
    """The values in the shape (rows, values in a row)."""
    return values.reshape(len(values), prod(values.shape[1:]))


def any_in_row(values: Values) -> Bools:
    return np.asarray(flat_rows(values).any(axis=1))


def all_in_row(values: Values) -> Bools:
    return np.asarray(flat_rows(values).all(axis=1))


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Values:
    """Room for an array. A huge one, such as a very long episode, gets a temporary file."""
    if prod(shape) * dtype.itemsize <= _LARGEST_IN_MEMORY or dtype.hasobject:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def _overlapping(edges: Ints, start: int, stop: int) -> tuple[int, int]:
    """The range of the pieces that hold these rows. Piece `i` begins at row `edges[i]`."""
    return int(edges.searchsorted(start, "right")) - 1, int(edges.searchsorted(stop))
