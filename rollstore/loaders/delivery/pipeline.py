"""A loader at work: its stream of addresses, its reader, and the way to the device."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from rollstore.loaders.batch import Batch
from rollstore.loaders.delivery.prefetch import Prefetcher
from rollstore.loaders.delivery.reader import Reader, Wanted
from rollstore.loaders.delivery.source_list import SourceList, require_windows
from rollstore.loaders.delivery.stream import Order, Stream
from rollstore.loaders.delivery.transfer import Arrival, Send, sender
from rollstore.loaders.gather.pending_batch import PendingBatch
from rollstore.loaders.samplers.base import Sampler, Space
from rollstore.loaders.samplers.population import Population
from rollstore.progress import metering

_PREFETCH = 2


@dataclass(frozen=True)
class Settings:
    """A loader's arguments, after the checks that need no data."""

    wanted: Wanted
    batch_size: int
    sampler: Sampler
    prefetch: int | None
    group: tuple[int, int] | None  # The rank and the world's size. None until they are known.


class Pipeline:
    def __init__(self, supply: SourceList, settings: Settings) -> None:
        """Every check comes before any field is decoded."""
        wanted, sampler = settings.wanted, settings.sampler
        self.reader = Reader(supply, wanted, sampler.adds)
        self.sources = sources = supply.sources()
        population = Population.of(sources)
        require_windows(population, wanted.window)
        rank, world_size = settings.group or (0, 1)
        space = Space(population, wanted.window, settings.batch_size * world_size, wanted.seed)
        self.stream = Stream(sampler, space, rank, world_size)
        with metering(lines=False):
            self.reader.follow(sources, population)

        depth = settings.prefetch
        if depth is None:
            slow = wanted.device.type == "cuda" or "compressed" in self.reader.placement.values()
            depth = _PREFETCH if slow and not (sampler.listens or supply.live) else 0
        prepare = partial(_prepare, self.reader, sender(wanted.device, depth))
        self.prefetcher = Prefetcher(self.stream, prepare, depth)

    def follow(self, supply: SourceList) -> None:
        """Move on to what the supply holds now. After a failure, call it again before `take`."""
        sources = supply.sources()
        if sources == self.sources:
            return
        supply.require_episodes()
        self.reader.plan.check(sources)
        population = Population.of(sources)
        require_windows(population, self.stream.space.window)
        self.prefetcher.drain()
        self.sources = []
        self.stream.follow(population)
        with nullcontext() if supply.live else metering(lines=False):
            self.reader.follow(sources, population)
        self.sources = sources

    def take(self) -> Batch:
        parcel, arrive = self.prefetcher.take()
        return self.reader.unpack(parcel, arrive())


def _prepare(reader: Reader, send: Send, order: Order) -> tuple[PendingBatch, Arrival]:
    parcel = reader.read(*order)
    return parcel, send(parcel)
