"""A store's `meta.*` columns, as arrays that a batch can be taken from."""

from typing import NamedTuple

import numpy as np

from rollstore.episode import Ints, Values
from rollstore.errors import UsageError
from rollstore.storage.catalog.meta_columns import as_array
from rollstore.storage.catalog.tables import META
from rollstore.storage.selection import Selection


class MetaColumn(NamedTuple):
    values: Values
    rows: Ints  # For each episode its row of `values`, or -1 if it has no value.


class MetaColumns:
    """Reads each column on first use. With no selection, as for a buffer, there are none."""

    def __init__(self, selection: Selection | None = None) -> None:
        self._selection = selection
        self._read: dict[str, MetaColumn] = {}
        self.names: list[str] = []
        if selection is not None:
            table = selection.snapshot.table("episodes")
            names = (name for name in table.column_names if name.startswith(META))
            self.names = [name for name in names if table[name].null_count < len(table)]

    def get(self, name: str) -> MetaColumn | None:
        if self._selection is not None and name in self.names and name not in self._read:
            self._read[name] = _read(self._selection, name)
        return self._read.get(name)


def _read(selection: Selection, name: str) -> MetaColumn:
    column = selection.column(name)
    present, given = column.is_valid().to_numpy(), column.drop_null()
    if not len(given):  # Another episode of the store then shows the type.
        given = selection.snapshot.table("episodes")[name].drop_null()[:1]
    if (values := as_array(given)) is None:
        raise UsageError(
            f"The lists in '{name}' are empty, uneven or have gaps, so they cannot be batched. "
            "Select episodes whose lists are alike, or read them from store.episodes."
        )
    return MetaColumn(values, np.where(present, np.cumsum(present) - 1, -1))
