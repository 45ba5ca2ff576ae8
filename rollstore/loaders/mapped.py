"""The `mmap` placement: fields served from the decoded cache."""

from collections.abc import Sequence

import numpy as np

from rollstore.episode import Ints, Values
from rollstore.loaders.cache import map_array
from rollstore.loaders.gather import Gather
from rollstore.loaders.window import Addresses, Rows
from rollstore.storage.selection import Selection


class MappedFields:
    """Fields whose cache files hold the parts at the same rows, and so share their arithmetic."""

    def __init__(self, selection: Selection, part_rows: Ints, length: int, edge: bool) -> None:
        self.gathers: dict[str, Gather] = {}
        self._firsts = part_rows[selection.parts[1]] + selection.ints("offset")
        self._lengths = selection.lengths
        self._length, self._edge = length, edge

    def read(self, addresses: Addresses, rows: Rows) -> dict[str, Values]:
        """Each field as (segments, length, ...), in memory of its own."""
        firsts = self._firsts[addresses.episode] + addresses.start
        if not len(rows.padding):
            return {name: gather.windows(firsts) for name, gather in self.gathers.items()}
        nearest = self._nearest(addresses, rows.padding) if self._edge else None
        bounds = int(firsts.min()), int(firsts.max())
        return {
            name: gather.padded(firsts, bounds, rows.padding, nearest)
            for name, gather in self.gathers.items()
        }

    def _nearest(self, addresses: Addresses, padding: Ints) -> Ints:
        segment, step = np.divmod(padding, self._length)
        episode = addresses.episode[segment]
        after = addresses.start[segment] + step >= 0
        return np.asarray(self._firsts[episode] + after * (self._lengths[episode] - 1))


def map_fields(
    selection: Selection, names: Sequence[str], length: int, edge: bool
) -> list[MappedFields]:
    """Usually one group. There are more if fields entered the cache through different loaders."""
    groups: dict[bytes, MappedFields] = {}
    for name in names:
        values, part_rows = map_array(selection.snapshot, f"data/{name}", selection.parts[0])
        key = part_rows.tobytes()
        if key not in groups:
            groups[key] = MappedFields(selection, part_rows, length, edge)
        groups[key].gathers[name] = Gather(values, length)
    return list(groups.values())
