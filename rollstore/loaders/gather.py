"""Copying segments out of a flat array, with one copy for each."""

import numpy as np

from rollstore.episode import Ints, Values


def as_items(array: Values, axes: int) -> Values:
    """A flat view in which all that follows the first `axes` axes is one opaque element."""
    flat = array.reshape(int(np.prod(array.shape[:axes])), -1)
    return flat.view(f"V{flat.shape[1] * flat.itemsize}")[:, 0]


class Gather:
    """Each window of rows is one opaque element of an overlapping view, so NumPy's indexing makes
    one `memcpy` a segment. Torch could do the same, but its threads stall when a core is busy."""

    def __init__(self, rows: Values, length: int) -> None:
        self.rows = as_items(rows, 1)
        self._shape, self._dtype = (-1, length, *rows.shape[1:]), rows.dtype
        self._length = length
        self._count = max(len(rows) - length + 1, 0)
        size = self.rows.itemsize
        self._windows: Values = np.ndarray(self._count, f"V{size * length}", rows, strides=size)

    def inside(self, firsts: Ints) -> Values:
        """The windows that start at these rows, all of which lie within the array."""
        return self._windows[firsts].view(self._dtype).reshape(self._shape)

    def anywhere(self, firsts: Ints) -> Values:
        """The same for windows that may overhang the array. Rows outside it hold anything."""
        clipped = np.minimum(np.maximum(firsts, 0), self._count - 1)
        overhanging = (clipped != firsts).nonzero()[0]
        if not self._count:
            return self._by_row(firsts)
        out = self.inside(clipped)
        if len(overhanging):
            out[overhanging] = self._by_row(firsts[overhanging])
        return out

    def steps(self, gathered: Values) -> Values:
        """A view of a result with one element for each step, like `rows`."""
        return gathered.reshape(-1).view(self.rows.dtype)

    def _by_row(self, firsts: Ints) -> Values:
        steps = (firsts[:, None] + np.arange(self._length)).clip(0, len(self.rows) - 1)
        items: Values = self.rows[steps]
        return items.view(self._dtype).reshape(self._shape)
