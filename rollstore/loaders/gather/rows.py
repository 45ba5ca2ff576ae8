"""Which steps to copy for a batch, in terms that hold for every field and placement."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rollstore.episode import Bools, Ints, Values
from rollstore.loaders.kernels import mask_runs

_NONE: Ints = np.arange(0)


class Memory(NamedTuple):
    """A field as one array in the host's memory."""

    values: Values
    firsts: Ints  # Where each episode begins among the rows, or in `listed` if that is given.
    finals: "Memory | None" = None  # The final values, unless each follows its episode's steps.
    listed: Ints | None = None  # The rows of each episode in turn.


class Points:
    """Arbitrary steps for each segment. Step T of an episode of T steps is its final value."""

    __slots__ = ("_located", "blank", "episode", "final", "steps")

    def __init__(self, episode: Ints, steps: Ints, blank: Ints, final: Ints = _NONE) -> None:
        self.episode = episode  # (segments, 1, ...), so that it broadcasts with the steps.
        self.steps = steps
        self.blank = blank  # Where zeros go, as positions in the flattened steps.
        self.final = final  # Where the step is T, likewise.
        self._located: dict[object, Ints] = {}

    def points(self) -> "Points":
        return self

    def located(self, locate: "Locate") -> Ints:
        """`locate(self)`, worked out once for all the fields that share a layout."""
        if locate not in self._located:
            self._located[locate] = locate(self)
        return self._located[locate]


class Runs:
    """`width` consecutive steps for each segment, which can be copied in one piece."""

    __slots__ = ("_points", "edge", "episode", "first", "lengths", "mask", "width")

    def __init__(self, episode: Ints, first: Ints, width: int, lengths: Ints, edge: bool) -> None:
        """`lengths` are those of the segments' episodes. With `edge`, padding repeats a step."""
        self.episode, self.first, self.width = episode, first, width
        self.lengths, self.edge = lengths, edge
        self.mask: Bools = np.empty((len(first), width), bool)
        mask_runs(first, lengths, self.mask)
        self._points: Points | None = None

    def points(self) -> Points:
        if self._points is None:
            steps, blank = self.first[:, None] + np.arange(self.width), _NONE
            if not self.mask.all():
                steps = steps.clip(0, self.lengths[:, None] - 1)
                blank = _NONE if self.edge else np.flatnonzero(~self.mask)
            self._points = Points(self.episode[:, None], steps, blank)
        return self._points


Rows = Runs | Points
# Gives the row of some array for each step.
Locate = Callable[[Points], Ints]
