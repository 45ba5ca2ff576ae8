"""Copying segments out of a flat array, with one copy for each."""

import numpy as np

from rollstore.episode import Ints, Values

# NumPy's limit on the size of one element.
MOST_WINDOW_BYTES = 2**31 - 1


class Gather:
    """Each window of rows is one opaque element of an overlapping view, so NumPy's indexing makes
    one `memcpy` a segment. Torch could do the same, but its threads stall when a core is busy."""

    def __init__(self, values: Values, width: int) -> None:
        size, count = values[0].nbytes, max(len(values) - width + 1, 0)
        self._rows: Values = np.ndarray(len(values), f"V{size}", values)
        self._windows: Values = np.ndarray(count, f"V{size * width}", values, strides=size)
        self._zero = np.zeros(1, self._rows.dtype)
        self._width, self._dtype = width, values.dtype
        self._shape = (width, *values.shape[1:])

    def windows(self, firsts: Ints) -> Values:
        """The windows that start at these rows, all of which lie within the array."""
        return np.ndarray((len(firsts), *self._shape), self._dtype, self._windows[firsts])

    def padded(self, firsts: Ints, padding: Ints, nearest: Ints | None) -> Values:
        """Windows are copied whole, with their neighbours' rows, and the padding is written over.

        `padding` are positions among all the steps of the result, which become zeros, or else the
        rows `nearest`.
        """
        if firsts.view(np.uint64).max() < len(self._windows):  # Negative rows become huge.
            steps = self._windows[firsts].view(self._rows.dtype)
        else:
            steps = self._overhanging(firsts)
        steps[padding] = self._zero if nearest is None else self._rows[nearest]
        return np.ndarray((len(firsts), *self._shape), self._dtype, steps)

    def _overhanging(self, firsts: Ints) -> Values:
        """The few windows that run past an end of the whole array are gathered row by row."""
        rows = (firsts[:, None] + np.arange(self._width)).clip(0, len(self._rows) - 1)
        if not len(self._windows):
            return np.asarray(self._rows[rows.reshape(-1)])
        inside = firsts.clip(0, len(self._windows) - 1)
        steps, odd = self._windows[inside].view(self._rows.dtype), inside != firsts
        steps.reshape(-1, self._width)[odd] = self._rows[rows[odd]]
        return np.asarray(steps)
