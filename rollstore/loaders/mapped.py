"""The `mmap` placement: fields served from the decoded cache."""

import numpy as np

from rollstore.episode import Ints, Values
from rollstore.loaders.cache import map_array
from rollstore.loaders.gather import Gather
from rollstore.loaders.window import Addresses, Rows, Window
from rollstore.storage.selection import Selection


class MappedField:
    def __init__(self, selection: Selection, name: str, window: Window, edge: bool) -> None:
        parts, part_of = selection.parts
        rows, part_rows = map_array(selection.snapshot, f"data/{name}", parts)
        self._firsts = part_rows[part_of] + selection.ints("offset")
        self._lengths = selection.lengths
        self._gather = Gather(rows, window.length)
        self._length, self._edge = window.length, edge
        self._zero = np.zeros(1, self._gather.rows.dtype)

    def read(self, addresses: Addresses, rows: Rows) -> Values:
        """(segments, length, ...), in memory of its own."""
        firsts = self._firsts[addresses.episode] + addresses.start
        if not len(rows.padding):
            return self._gather.inside(firsts)
        # Padded segments are copied whole like the others, with their neighbours' rows, and mended.
        out = self._gather.anywhere(firsts)
        self._gather.steps(out)[rows.padding] = (
            self._gather.rows[self._nearest(addresses, rows.padding)] if self._edge else self._zero
        )
        return out

    def _nearest(self, addresses: Addresses, padding: Ints) -> Ints:
        segment, step = np.divmod(padding, self._length)
        episode = addresses.episode[segment]
        after = addresses.start[segment] + step >= 0
        return np.asarray(self._firsts[episode] + after * (self._lengths[episode] - 1))
