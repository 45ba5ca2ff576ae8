"""Which steps to copy for a batch, in terms that hold for every field and placement."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rollstore.episode import Bools, Ints

_NONE: Ints = np.arange(0)


class Points:
    """Any steps of episodes. Step T of an episode of T steps is its final value."""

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


class Edges(NamedTuple):
    """The step that each place of padding repeats."""

    episode: Ints
    step: Ints


class Runs:
    """`width` consecutive steps for each segment, which can be copied in one piece."""

    __slots__ = ("_lengths", "_points", "edges", "episode", "first", "mask", "padding", "width")

    def __init__(
        self, episode: Ints, first: Ints, width: int, lengths: Ints | None, edge: bool
    ) -> None:
        """`lengths` are those of the segments' episodes, or None if no run can leave its own."""
        self.episode, self.first, self.width, self._lengths = episode, first, width, lengths
        self.mask: Bools = np.ones((len(first), width), bool)
        self.padding = _NONE  # Positions in the flattened mask.
        self.edges: Edges | None = None
        self._points: Points | None = None
        if lengths is None:
            return
        padded = ((first < 0) | (first > lengths - width)).nonzero()[0]
        if not len(padded):
            return
        steps = first[padded, None] + np.arange(width)
        outside = steps.view(np.uint64) >= lengths[padded, None].view(np.uint64)
        self.mask[padded] = ~outside
        self.padding = (~self.mask).ravel().nonzero()[0]
        if edge:
            segment = self.padding // width
            self.edges = Edges(episode[segment], (steps[outside] >= 0) * (lengths[segment] - 1))

    def points(self) -> Points:
        if self._points is None:
            steps = self.first[:, None] + np.arange(self.width)
            if self._lengths is not None and len(self.padding):
                steps = steps.clip(0, self._lengths[:, None] - 1)
            blank = self.padding if self.edges is None else _NONE
            self._points = Points(self.episode[:, None], steps, blank)
        return self._points


Rows = Runs | Points
# Gives the row of some array for each step.
Locate = Callable[[Points], Ints]
