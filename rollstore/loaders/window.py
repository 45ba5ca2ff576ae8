"""Windows: where a segment may start, and which of its steps are real."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from rollstore.episode import Bools, Ints
from rollstore.errors import UsageError
from rollstore.loaders.arguments import one_of, whole_number

Pad = Literal["none", "before", "after", "both"] | tuple[int, int]


class Addresses(NamedTuple):
    """One segment each. An episode is its position in the selection, and not its id."""

    episode: Ints
    start: Ints  # Negative when the segment begins with padding.


class Rows(NamedTuple):
    """The steps of a batch, in terms that hold for every field and placement."""

    mask: Bools  # (segments, length): true where a step is real.
    padding: Ints  # The other steps, as positions in the flattened mask.


@dataclass(frozen=True)
class Window:
    length: int
    before: int  # The most steps of padding at each end.
    after: int

    @classmethod
    def of(cls, length: int, pad: Pad) -> Self:
        length = whole_number("length", length, 1)
        if isinstance(pad, tuple | list) and len(pad) == 2:
            before, after = (whole_number("Each side of pad", side, 0) for side in pad)
            if max(before, after) >= length:
                raise UsageError(
                    f"Each side of pad must be below length={length}, so that every segment has a "
                    f"real step. It is {pad}."
                )
            return cls(length, before, after)
        name = one_of(
            "pad, unless it is a pair of numbers,", pad, ("none", "before", "after", "both")
        )
        most = length - 1
        return cls(length, most * (name in ("before", "both")), most * (name in ("after", "both")))

    def counts(self, lengths: Ints) -> Ints:
        """How many starts each episode has. They run upwards from `-before`."""
        return np.maximum(lengths - self.length + 1 + self.before + self.after, 0)

    def rows(self, addresses: Addresses, episode_lengths: Ints) -> Rows:
        starts = addresses.start
        mask = np.ones((len(starts), self.length), bool)
        if not (self.before or self.after):
            return Rows(mask, starts[:0])
        lengths = episode_lengths[addresses.episode]
        padded = ((starts < 0) | (starts > lengths - self.length)).nonzero()[0]
        steps = starts[padded, None] + self._offsets
        mask[padded] = real = (steps >= 0) & (steps < lengths[padded, None])
        return Rows(mask, (padded[:, None] * self.length + self._offsets)[~real])

    @cached_property
    def _offsets(self) -> Ints:
        return np.arange(self.length)
