"""Windows: how long a segment is, and where in an episode it may start."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from rollstore.arguments import one_of, whole_number
from rollstore.episode import Ints, Values
from rollstore.errors import UsageError

Pad = Literal["none", "before", "after", "both"] | tuple[int, int]

# The episode of a place in a batch that has no segment. All its steps are masked.
FILLER = -1


class Addresses(NamedTuple):
    """Where some segments start. An episode is its position in the population, and not its id."""

    episode: Ints
    start: Ints  # Negative when the segment begins with padding.
    weight: Values | None = None

    def part(self, low: int, high: int) -> "Addresses":
        weight = None if self.weight is None else self.weight[low:high]
        return Addresses(self.episode[low:high], self.start[low:high], weight)


@dataclass(frozen=True)
class Window:
    length: int | None  # None stands for whole episodes.
    before: int = 0  # The most steps of padding at each end.
    after: int = 0
    stride: int = 1

    @classmethod
    def of(cls, length: int | None, pad: Pad) -> Self:
        if length is None:
            if pad not in ("none", "after"):
                raise UsageError(f"Whole episodes are padded at the end, so drop pad={pad!r}.")
            return cls(None)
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
        before = most if name in ("before", "both") else 0
        after = most if name in ("after", "both") else 0
        return cls(length, before, after)

    def tiled(self) -> Self:
        """Windows that cover each step once: starts 0, L, 2L and so on, with the last padded."""
        if self.before:
            raise UsageError(
                "This sampler starts each episode at its first step, so it cannot pad before it. "
                "Drop pad, and give fields negative offsets if they need earlier steps."
            )
        if self.length is None:
            return self
        return replace(self, after=self.length - 1, stride=self.length)

    def counts(self, lengths: Ints) -> Ints:
        """How many windows each episode has."""
        if self.length is None:
            return np.minimum(lengths, 1)
        span = lengths + (self.before + self.after - self.length)
        return np.maximum((span if self.stride == 1 else span // self.stride) + 1, 0)

    def starts(self, numbers: Ints) -> Ints:
        """Where the windows with these numbers start, counting from 0 in each episode."""
        if self.stride == 1 and not self.before:
            return numbers
        return numbers * self.stride - self.before
