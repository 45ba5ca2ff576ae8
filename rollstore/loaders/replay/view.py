"""A buffer at one moment, as a loader's source. It is valid until the buffer next changes."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from rollstore.episode import ENDINGS, Bools, Field, Ints, Values, ranges
from rollstore.errors import UsageError
from rollstore.loaders.gather.pending_batch import Pending
from rollstore.loaders.gather.placement import PlacementPolicy
from rollstore.loaders.gather.rows import Locate, Memory, Points, Rows
from rollstore.loaders.replay.contents import BufferContents
from rollstore.loaders.replay.episode_table import Entries
from rollstore.loaders.replay.pool import Pool
from rollstore.loaders.sources.base import Column, EpisodeSource, Needs
from rollstore.loaders.sources.meta import MetaColumns

_TERMINAL = np.isin(ENDINGS, ["terminated", "done"])


class _Column(NamedTuple):
    pool: Pool
    name: str
    listed: Ints
    firsts: Ints
    locate: Locate

    @property
    def memory(self) -> Memory | None:
        values = self.pool.arrays.get(self.name)
        return None if values is None else Memory(values, self.firsts, listed=self.listed)

    def read(self, rows: Rows) -> Pending:
        return self.pool.gather(self.name, rows.points().located(self.locate))


class BufferView:
    meta = MetaColumns()  # A buffer keeps no per-episode values.

    def __init__(self, contents: BufferContents, entries: Entries) -> None:
        self._pool, self._finals = contents.pool, contents.finals
        self._index, self.entries = contents.episode_table.index, entries
        self.ids, self.lengths, self.origins = entries.id, entries.length, entries.origin
        self.fields: Mapping[str, Field] = self._pool.fields
        self.known: Collection[str] = self.fields.keys()
        locate = partial(_locate, self._index, entries.first)
        self.columns: dict[str, Column] = {
            name: _Column(self._pool, name, self._index, entries.first, locate)
            for name in self.fields
        }
        self.placement: dict[str, str] = {}
        self._terminated: Bools | None = None
        self._ends: Ints | None = None

    @property
    def terminated(self) -> Bools:
        if self._terminated is None:
            self._terminated = _TERMINAL[self.entries.ending]
        return self._terminated

    @property
    def is_resident(self) -> bool:
        return not self._pool.on_host

    def before_reading(self) -> None:
        self._pool.before_using()

    def identity(self) -> dict[str, Any]:
        return {}

    def has_diverged_from(self, identity: Mapping[str, Any]) -> bool:
        return False

    def split(self, needs: Needs) -> list[tuple[Ints, Self]]:
        return [(np.arange(len(self.ids)), self)]

    def place(self, needs: Needs, policy: PlacementPolicy, earlier: EpisodeSource | None) -> None:
        device = self._pool.device
        if device.type != "cpu" and device != policy.device:
            raise UsageError(f'The buffer is on {device}, so give the loader device="{device}".')

    def keeps_values(self, name: str, earlier: EpisodeSource) -> bool:
        return True

    def has_final(self, name: str) -> Bools:
        return self.has_finals([name])

    def has_finals(self, names: Sequence[str]) -> Values:
        return np.array([each.issuperset(names) for each in self._finals])[self.entries.finals]

    def values(self, name: str, episodes: Ints) -> Values:
        return self._pool.read(name, self.rows(episodes))

    def rows(self, episodes: Ints) -> Ints:
        """The rows of the pool that hold these episodes' steps."""
        return self._index[ranges(self.entries.first[episodes], self.lengths[episodes])]

    def final_rows(self, episodes: Ints) -> Ints:
        return np.asarray(self._index[self.entries.first[episodes] + self.lengths[episodes]])

    def rows_at(self, positions: Ints) -> Ints:
        """The rows of the steps at these positions, when the episodes lie end to end."""
        if self._ends is None:
            self._ends = np.cumsum(self.lengths)
        episodes = self._ends.searchsorted(positions, "right")
        stops = self.entries.first[episodes] + self.lengths[episodes]
        return np.asarray(self._index[stops - (self._ends[episodes] - positions)])


class LiveView(BufferView):
    """A view of the table itself, gaps and all, valid for one generation of the contents."""

    @classmethod
    def of(cls, contents: BufferContents) -> "LiveView | None":
        """None if episodes differ in which final values they have, beyond having them or not."""
        if len(contents.finals) > 2:
            return None
        return cls(contents, contents.episode_table.columns())

    def has_finals(self, names: Sequence[str]) -> Values:
        finals = self.entries.finals  # These are 0 or 1.
        return finals if self._finals[-1].issuperset(names) else np.zeros_like(finals)


def _locate(index: Ints, firsts: Ints, points: Points) -> Ints:
    rows = index.take(firsts[points.episode] + points.steps)
    rows.ravel()[points.blank] = 0
    return rows
