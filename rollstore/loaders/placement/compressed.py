"""The `compressed` placement: the store's own chunks, decoded for each batch."""

from rollstore.loaders.placement.host import HostColumn, Table
from rollstore.storage.selection import Selection


def compressed_column(selection: Selection, name: str, finals: bool) -> HostColumn:
    def table(array: str) -> Table:
        rows, firsts = selection.rows(array)
        return Table(rows.take, firsts)

    return HostColumn(table(f"data/{name}"), table(f"final/{name}") if finals else None)
