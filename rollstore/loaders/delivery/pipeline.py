"""The working parts of a loader, joined: its stream, its reader and its prefetcher."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from rollstore.loaders.delivery.live import LiveBatches
from rollstore.loaders.delivery.prefetch import Prefetcher
from rollstore.loaders.delivery.ranks import SINGLE_PROCESS, RankGroup
from rollstore.loaders.delivery.reader import Reader, ReadOptions
from rollstore.loaders.delivery.resident import ResidentBatches
from rollstore.loaders.delivery.small_batches import SmallBatches
from rollstore.loaders.delivery.source_list import SourceList, require_windows
from rollstore.loaders.delivery.stream import Stream
from rollstore.loaders.delivery.transfer import Courier
from rollstore.loaders.replay.buffer import ReplayBuffer
from rollstore.loaders.samplers.base import Sampler, Space
from rollstore.loaders.samplers.population import Population
from rollstore.loaders.samplers.uniform import Uniform
from rollstore.progress import metering

# Batches to read ahead by default, where decoding or a copy to a GPU can overlap with training.
_DEFAULT_PREFETCH = 2


@dataclass(frozen=True)
class Settings:
    """A loader's arguments, after the checks that need no data."""

    options: ReadOptions
    batch_size: int
    sampler: Sampler
    prefetch: int | None
    group: RankGroup | None  # None until it is known.


class Pipeline:
    def __init__(self, source_list: SourceList, settings: Settings) -> None:
        """Check the settings against the episodes, and only then decode any field."""
        options, sampler = settings.options, settings.sampler
        self.reader = Reader(source_list, options, sampler.adds)
        self.sources = sources = source_list.sources()
        population = Population.of(sources)
        require_windows(population, options.window)
        rank, world_size = settings.group or SINGLE_PROCESS
        space = Space(population, options.window, settings.batch_size * world_size, options.seed)
        self.stream = Stream(sampler, space, rank, world_size)
        with metering(lines=False):
            self.reader.follow(sources, population)

        self._courier = Courier(options.device)
        self.prefetcher = self._prefetcher(source_list, settings)
        self.live: LiveBatches | None = None  # What can draw from a buffer without `follow`.
        is_uniform = type(sampler) is Uniform and world_size == 1 and not self.reader.plan.horizons
        if isinstance(source_list.given, ReplayBuffer) and self.reader.flat and is_uniform:
            self.live = LiveBatches(source_list.given, self.stream, self.reader, self._courier)

    def follow(self, source_list: SourceList) -> None:
        """Switch to the sources' current episodes. If that fails, call it again before `take`."""
        sources = source_list.sources()
        if sources == self.sources:
            return
        source_list.require_episodes()
        self.reader.check_derived(source_list)
        self.reader.plan.check(sources)
        population = Population.of(sources)
        require_windows(population, self.stream.space.window)
        self.prefetcher.drain()
        self.sources = []  # So that a call after a failure does not return early.
        self.stream.follow(population)
        with nullcontext() if source_list.has_buffer else metering(lines=False):
            self.reader.follow(sources, population)
        self.sources = sources

    def _prefetcher(
        self, source_list: SourceList, settings: Settings
    ) -> Prefetcher | ResidentBatches:
        device, depth = settings.options.device, settings.prefetch
        if self.reader.is_resident and not depth:
            return ResidentBatches(self.stream, self.reader, device, source_list.has_buffer)
        if depth is None:
            decodes = {"compressed", "jpeg"} & {*self.reader.placement.values()}
            slow = device.type == "cuda" or bool(decodes)
            can_look_ahead = not (settings.sampler.listens or source_list.has_buffer)
            depth = _DEFAULT_PREFETCH if slow and can_look_ahead else 0
        if not depth and device.type == "cpu" and not source_list.has_buffer:
            return SmallBatches(self.stream, self.reader, self._courier)
        return Prefetcher(self.stream, partial(self._courier.prepare, self.reader), depth)
