"""Reading arbitrary steps of a field on the host, and the `compressed` placement."""

from collections.abc import Callable
from typing import NamedTuple

from rollstore.episode import Ints, Values
from rollstore.loaders.gather.rows import Rows
from rollstore.storage.selection import Selection


class Table(NamedTuple):
    """The rows of many episodes, and where each episode starts among them."""

    take: Callable[[Ints], Values]  # Copies the rows with these numbers.
    firsts: Ints  # Each episode's first row.


class HostColumn:
    def __init__(self, steps: Table, finals: Table | None) -> None:
        self._steps, self._finals = steps, finals

    def read(self, rows: Rows) -> Values:
        points = rows.points()
        index = (self._steps.firsts[points.episode] + points.steps).ravel()
        if self._finals is None or not len(points.final):
            out = self._steps.take(index)
        else:
            index[points.final] -= 1  # Any row of the same episode will do until it is replaced.
            out = self._steps.take(index)
            episodes = points.episode.ravel()[points.final // points.steps[0].size]
            out[points.final] = self._finals.take(self._finals.firsts[episodes])
        if len(points.blank):
            out[points.blank] = 0
        return out.reshape(points.steps.shape + out.shape[1:])


def compressed_column(selection: Selection, name: str, finals: bool) -> HostColumn:
    def table(final: bool) -> Table:
        rows, firsts = selection.rows(name, final)
        return Table(rows.take, firsts)

    return HostColumn(table(final=False), table(final=True) if finals else None)
