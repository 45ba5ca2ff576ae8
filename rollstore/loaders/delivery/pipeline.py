"""The working parts of a loader, joined: its stream, its reader and its prefetcher."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from rollstore.loaders.batch import Batch
from rollstore.loaders.delivery.prefetch import Prefetcher
from rollstore.loaders.delivery.ranks import SINGLE_PROCESS, RankGroup
from rollstore.loaders.delivery.reader import Reader, ReadOptions
from rollstore.loaders.delivery.source_list import SourceList, require_windows
from rollstore.loaders.delivery.stream import BatchRequest, Stream
from rollstore.loaders.delivery.transfer import Arrival, Send, sender
from rollstore.loaders.gather.pending_batch import PendingBatch
from rollstore.loaders.samplers.base import Sampler, Space
from rollstore.loaders.samplers.population import Population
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

        depth = settings.prefetch
        if depth is None:
            decodes = {"compressed", "jpeg"} & {*self.reader.placement.values()}
            slow = options.device.type == "cuda" or bool(decodes)
            depth = (
                _DEFAULT_PREFETCH if slow and not (sampler.listens or source_list.has_buffer) else 0
            )
        prepare = partial(_prepare, self.reader, sender(options.device, depth))
        self.prefetcher = Prefetcher(self.stream, prepare, depth)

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

    def take(self) -> Batch:
        pending, arrive = self.prefetcher.take()
        return self.reader.unpack(pending, arrive())


def _prepare(reader: Reader, send: Send, request: BatchRequest) -> tuple[PendingBatch, Arrival]:
    pending = reader.read(request.addresses, request.serial, request.has_filler)
    return pending, send(pending)
