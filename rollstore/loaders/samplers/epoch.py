"""Samplers that serve every window once."""

from dataclasses import dataclass
from typing import ClassVar

from rollstore.episode import Ints
from rollstore.errors import TooFewError
from rollstore.loaders.samplers.base import Draws, Numbered, Sampler, Space
from rollstore.loaders.samplers.shuffle import shuffled
from rollstore.loaders.samplers.window import Addresses
from rollstore.loaders.samplers.window_index import WindowIndex


@dataclass(frozen=True, kw_only=True)
class Epoch(Sampler):
    """Every allowed window once, in a new order for each epoch. The last batch may be short."""

    shuffle: bool = True
    drop_last: bool = False

    def bind(self, space: Space) -> Draws:
        return _EpochDraws(space, self.shuffle, self.drop_last)


@dataclass(frozen=True)
class Sweep(Sampler):
    """Every step once: each episode in order, at starts 0, L, 2L and so on, the last padded."""

    tiles: ClassVar[bool] = True

    def bind(self, space: Space) -> Draws:
        return _EpochDraws(space, shuffle=False, drop_last=False)


class _EpochDraws(Numbered):
    def __init__(self, space: Space, shuffle: bool, drop_last: bool) -> None:
        super().__init__(space)
        self._index, self._shuffle = WindowIndex(space.counts), shuffle
        self.total = self._index.total
        whole, rest = divmod(self.total, space.batch_size)
        self.length = whole + 1 if rest and not drop_last else whole
        if not self.length:
            raise TooFewError(
                f"There are {self.total:,} windows, too few for one batch of {space.batch_size:,}, "
                "so drop_last would leave nothing. Turn it off, or use a smaller batch_size."
            )

    def pick(self, epoch: int, numbers: Ints) -> Addresses:
        if self._shuffle:
            numbers = shuffled(numbers, self._index.total, self.space.seed, epoch)
        return self._index.addresses(numbers, self.space.window)
