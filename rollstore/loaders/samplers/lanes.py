"""Sampling for recurrent models, whose state carries over from one batch to the next."""

import heapq
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from rollstore.loaders.samplers.base import Draws, Sampler, Space
from rollstore.loaders.samplers.shuffle import shuffled
from rollstore.loaders.samplers.window import FILLER, Addresses


@dataclass(frozen=True)
class Lanes(Sampler):
    """Row i of each batch goes on where row i of the last batch stopped.

    A lane that finishes an episode takes the next of a shuffled order, and the field `is_first`
    says where. An epoch serves every step once. Lanes that run dry before its end are filler.
    """

    tiles: ClassVar[bool] = True
    adds: ClassVar[tuple[str, ...]] = ("is_first",)

    def bind(self, space: Space) -> Draws:
        return _LaneDraws(space)


class _Timetable:
    """Which lane takes each episode in one epoch, and when."""

    def __init__(self, space: Space, epoch: int) -> None:
        self.epoch, self._space = epoch, space
        total, lanes = len(space.counts), space.batch_size
        order = shuffled(np.arange(total), total, space.seed, epoch)
        # An entry of the heap is the batch at which a lane is free and the lane, in one number.
        free = list(range(lanes))
        taken = [heapq.heapreplace(free, free[0] + n * lanes) for n in space.counts[order].tolist()]
        self.batches = max(free) // lanes
        begins, lane = np.divmod(taken, lanes)
        times = lane * self.batches + begins  # The lanes' timelines, end to end.
        by_time = np.argsort(times)
        self._times, self._episodes = times[by_time], order[by_time]

    def at(self, batch: int) -> Addresses:
        times = np.arange(self._space.batch_size) * self.batches + batch
        latest = self._times.searchsorted(times, "right") - 1
        episodes, served = self._episodes[latest], times - self._times[latest]
        running = served < self._space.counts[episodes]
        starts = self._space.window.starts(served)
        return Addresses(np.where(running, episodes, FILLER), np.where(running, starts, 0))


class _LaneDraws(Draws):
    _timetable: _Timetable | None = None

    def batches(self, epoch: int) -> int:
        return self._timetable_of(epoch).batches

    def draw(self, epoch: int, batch: int) -> Addresses:
        return self._timetable_of(epoch).at(batch)

    def _timetable_of(self, epoch: int) -> _Timetable:
        if self._timetable is None or self._timetable.epoch != epoch:
            self._timetable = _Timetable(self.space, epoch)
        return self._timetable
