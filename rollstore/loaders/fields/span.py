"""The steps that one batch covers at one set of offsets, and the ways to read fields there."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rollstore.episode import NEXT, Bools, Ints, Values
from rollstore.loaders.fields.offsets import Offsets
from rollstore.loaders.fields.reward_sums import Horizon, Sums
from rollstore.loaders.gather.pending_batch import Pending
from rollstore.loaders.gather.rows import Points, Rows, Runs
from rollstore.loaders.sources.base import EpisodeSource


class MaskedValues(NamedTuple):
    values: Pending
    mask: Bools


class Segments(NamedTuple):
    """Some segments of one source."""

    source: EpisodeSource
    sums: dict[Horizon, Sums]
    episode: Ints
    start: Ints
    serial: Ints  # Each segment's number in the whole run, whichever rank it falls to.
    edge: bool  # Whether padding repeats the nearest step.


class Span:
    """The steps of some segments at one set of offsets, with the mask of those that are real."""

    __slots__ = ("mask", "rows", "segments")

    def __init__(self, segments: Segments, offsets: Offsets) -> None:
        self.segments = segments
        episode, start, edge = segments.episode, segments.start, segments.edge
        lengths = segments.source.lengths[episode]
        self.rows: Rows
        if offsets.consecutive:
            first = start + offsets.first if offsets.first else start
            self.rows = Runs(episode, first, len(offsets.values), lengths, edge)
            self.mask = self.rows.mask
            return
        shape = (-1, *[1] * offsets.values.ndim)
        unclipped = start.reshape(shape) + offsets.values
        steps = unclipped.clip(0, lengths.reshape(shape) - 1)
        self.mask = steps == unclipped
        self.rows = Points(episode.reshape(shape), steps, self._blank(self.mask))

    @property
    def steps(self) -> Ints:
        """Each step's number in its episode. Padding has that of the nearest real step."""
        return self.rows.points().steps

    def per_segment(self, per_episode: Values) -> Values:
        """An episode's value for each segment, shaped to broadcast with `steps`."""
        return np.asarray(per_episode[self.rows.points().episode])

    def stored(self, name: str) -> MaskedValues:
        return MaskedValues(self.segments.source.columns[name].read(self.rows), self.mask)

    def first(self, name: str) -> MaskedValues:
        """A field at the first real step of each segment."""
        return MaskedValues(self.nearest(name, 0), np.ones(len(self.mask), bool))

    def nearest(self, name: str, offsets: ArrayLike) -> Pending:
        """A field at offsets from each segment's start, or at the real step nearest to them."""
        source, shape = self.segments.source, (-1, *[1] * np.ndim(offsets))
        episode, start = self.segments.episode.reshape(shape), self.segments.start.reshape(shape)
        steps = (start + np.asarray(offsets)).clip(0, source.lengths[episode] - 1)
        return source.columns[name].read(Points(episode, steps, np.arange(0)))

    def summed(self, horizon: Horizon) -> MaskedValues:
        return MaskedValues(self.segments.sums[horizon].column.read(self.rows), self.mask)

    def computed(self, values: Values, mask: Bools) -> MaskedValues:
        """Pad values that were computed for `steps` in the way that stored ones are padded."""
        return MaskedValues(values if self.segments.edge else values * mask, mask)

    def last_known(self, name: str) -> Ints:
        """The last step at which a field is known: T with a final value, and else T-1."""
        source = self.segments.source
        lengths = self.per_segment(source.lengths)
        if NEXT + name in source.fields:
            return lengths
        return np.asarray(lengths - 1 + self.per_segment(source.has_final(name)))

    def later(self, name: str, steps: Ints, mask: Bools) -> MaskedValues:
        """A field at steps from 1 to T. It is masked where the log had no such value."""
        source, last = self.segments.source, self.last_known(name)
        mask, steps = mask & (steps <= last), np.minimum(steps, last)
        episode, blank = self.rows.points().episode, self._blank(mask)
        if NEXT + name in source.fields:  # The log's own next values differ from the next rows.
            points = Points(episode, np.maximum(steps - 1, 0), blank)
            return MaskedValues(source.columns[NEXT + name].read(points), mask)
        final = np.flatnonzero(steps == self.per_segment(source.lengths))
        return MaskedValues(source.columns[name].read(Points(episode, steps, blank, final)), mask)

    def _blank(self, mask: Bools) -> Ints:
        return np.arange(0) if self.segments.edge else np.flatnonzero(~mask)
