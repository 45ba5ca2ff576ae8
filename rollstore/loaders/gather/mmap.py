"""The `mmap` placement: fields served from their decoded copies in the cache."""

from functools import partial

import numpy as np

from rollstore.episode import Ints, Values
from rollstore.loaders.gather.host import HostColumn, Table
from rollstore.loaders.gather.rows import Rows, Runs
from rollstore.loaders.kernels import copy_runs
from rollstore.storage.cache.contents import Decoded
from rollstore.storage.cache.decoded import map_field
from rollstore.storage.selection import Selection


class FlatColumn:
    """A field whose episodes each lie in one piece of one array."""

    def __init__(self, values: Values, firsts: Ints, finals: Table | None = None) -> None:
        self._firsts, self._bytes = firsts, values.reshape(-1).view(np.uint8)
        self._row, self._shape, self._dtype = values[0].nbytes, values.shape[1:], values.dtype
        self._scattered = HostColumn(_table(values, firsts), finals)

    def read(self, rows: Rows) -> Values:
        if not isinstance(rows, Runs):
            return self._scattered.read(rows)
        out = np.empty(rows.mask.size * self._row, np.uint8)
        runs = rows.episode, rows.first, rows.lengths, rows.width, rows.edge
        copy_runs(self._bytes, self._row, self._firsts, *runs, out)
        return np.ndarray(rows.mask.shape + self._shape, self._dtype, out)


def mapped_column(selection: Selection, name: str, finals: bool) -> FlatColumn:
    def mapped(final: bool) -> tuple[Values, Ints]:
        parts = selection.part_names(name, final)
        contents = Decoded(selection.fields[name], selection.sizes.get(name))
        values, part_firsts, _ = map_field(selection.snapshot, name, final, parts, contents)
        return values, selection.firsts(name, final, part_firsts)

    return FlatColumn(*mapped(final=False), _table(*mapped(final=True)) if finals else None)


def _table(values: Values, firsts: Ints) -> Table:
    return Table(partial(values.take, axis=0), firsts)
