"""Reading arbitrary steps of a field on the host, and the `compressed` placement."""

from collections.abc import Callable
from typing import NamedTuple

from rollstore.episode import Ints, Values
from rollstore.loaders.gather.rows import Points, Rows
from rollstore.storage.selection import Selection


class Table(NamedTuple):
    """The rows of many episodes, and where each episode starts among them."""

    take: Callable[[Ints], Values]  # Copies the rows with these numbers.
    firsts: Ints  # Each episode's first row.


class HostColumn:
    memory = None

    def __init__(self, steps: Table, finals: Table | None) -> None:
        self._steps, self._finals = steps, finals

    def read(self, rows: Rows) -> Values:
        points = rows.points()
        out = take_points(points, self._steps, self._finals)
        return out.reshape(points.steps.shape + out.shape[1:])


def take_points(points: Points, steps: Table, finals: Table | None) -> Values:
    """A row for each of the points, end to end."""
    index = (steps.firsts[points.episode] + points.steps).ravel()
    if finals is None or not len(points.final):
        out = steps.take(index)
    else:
        index[points.final] -= 1  # Any row of the same episode will do until it is replaced.
        out = steps.take(index)
        episodes = points.episode.ravel()[points.final // points.steps[0].size]
        out[points.final] = finals.take(finals.firsts[episodes])
    if len(points.blank):
        out[points.blank] = 0
    return out


def compressed_column(selection: Selection, name: str, finals: bool) -> HostColumn:
    def table(final: bool) -> Table:
        rows, firsts = selection.rows(name, final)
        return Table(rows.take, firsts)

    return HostColumn(table(final=False), table(final=True) if finals else None)
