"""The `mmap` placement: fields served from their decoded copies in the cache."""

from functools import lru_cache, partial

from rollstore.episode import Ints, Values
from rollstore.loaders.placement.gather import MOST_WINDOW_BYTES, Gather
from rollstore.loaders.placement.host import HostColumn, Table
from rollstore.loaders.rows import Rows, Runs
from rollstore.storage.decoded import map_array
from rollstore.storage.selection import Selection


class FlatColumn:
    """A field whose episodes each lie in one piece of one array."""

    def __init__(self, values: Values, firsts: Ints, finals: Table | None = None) -> None:
        self._firsts = firsts
        self._scattered = HostColumn(_table(values, firsts), finals)
        self._gather = lru_cache(16)(partial(Gather, values))
        self._widest = MOST_WINDOW_BYTES // values[0].nbytes

    def read(self, rows: Rows) -> Values:
        if not isinstance(rows, Runs) or rows.width > self._widest:
            return self._scattered.read(rows)
        firsts, gather = self._firsts[rows.episode] + rows.first, self._gather(rows.width)
        if not len(rows.padding):
            return gather.windows(firsts)
        edges = rows.edges
        nearest = None if edges is None else self._firsts[edges.episode] + edges.step
        return gather.padded(firsts, rows.padding, nearest)


def mapped_column(selection: Selection, name: str, finals: bool) -> FlatColumn:
    def mapped(array: str) -> tuple[Values, Ints]:
        values, part_rows = map_array(selection.snapshot, array, selection.parts_with(array))
        return values, selection.firsts(array, part_rows)

    return FlatColumn(*mapped(f"data/{name}"), _table(*mapped(f"final/{name}")) if finals else None)


def _table(values: Values, firsts: Ints) -> Table:
    return Table(partial(values.take, axis=0), firsts)
