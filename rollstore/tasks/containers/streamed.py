"""Arrays that can only be decoded from their start."""

from abc import abstractmethod
from typing import Any

import numpy as np

from rollstore.episode import Values
from rollstore.tasks.arrays import LazyArray, allocate, slabs


class StreamedArray(LazyArray):
    """Keeps only the rows last asked for. Going back before them decodes from the start again."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self._held, self._position = self[0:0], 0  # The rows just before the stream's position.

    @abstractmethod
    def _fill(self, rows: Values) -> None:
        """Decode the next rows, opening the stream if it is closed."""

    @abstractmethod
    def _close(self) -> None: ...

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
        self._held, self._position = rows, stop
        if stop == len(self):  # A source can have thousands of arrays, so none may linger.
            self._rewind()
        return rows

    def _rewind(self) -> None:
        self._close()
        self._held, self._position = self[0:0], 0
