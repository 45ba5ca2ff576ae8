"""A loader at work: its stream of addresses, its reader, and the way to the device."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from numpy.typing import ArrayLike

from rollstore.loaders.batch import Batch
from rollstore.loaders.fields.output import Available
from rollstore.loaders.fields.plan import Fields, Plan
from rollstore.loaders.parcel import Parcel
from rollstore.loaders.placement.policy import Placement, Policy
from rollstore.loaders.population import Population
from rollstore.loaders.prefetch import Prefetcher
from rollstore.loaders.reader import Reader
from rollstore.loaders.samplers.base import Sampler, Space
from rollstore.loaders.stream import Order, Stream
from rollstore.loaders.supply import Supply, count_skipped
from rollstore.loaders.transfer import Arrival, Send, sender
from rollstore.loaders.window import Window
from rollstore.progress import metering

_PREFETCH = 2


@dataclass(frozen=True)
class Settings:
    """A loader's arguments, after the checks that need no data."""

    window: Window
    batch_size: int
    seed: int
    fields: Fields | None
    offsets: Mapping[str, ArrayLike] | None
    edge: bool
    sampler: Sampler
    placement: Placement
    device: torch.device
    prefetch: int | None
    group: tuple[int, int] | None  # The rank and the world's size. None until they are known.


class Pipeline:
    def __init__(self, supply: Supply, settings: Settings) -> None:
        """Every check comes before any field is decoded."""
        supply.require_episodes()
        self.sources = sources = supply.sources()
        window, sampler, available = settings.window, settings.sampler, Available(sources)
        self._plan = Plan(available, settings.fields, settings.offsets, settings.seed, sampler.adds)
        policy = Policy(settings.placement, settings.device)
        policy.check(available.numeric)
        population = Population.of(sources)
        count_skipped(population, window, warn=False)
        rank, world_size = settings.group or (0, 1)
        space = Space(population, window, settings.batch_size * world_size, settings.seed)
        self.stream = Stream(sampler, space, rank, world_size)
        self.reader = Reader(self._plan, window, settings.edge, policy, supply.several)
        with metering(lines=False):
            self.reader.follow(sources, population)

        depth = settings.prefetch
        if depth is None:
            slow = settings.device.type == "cuda" or "compressed" in self.reader.placement.values()
            depth = _PREFETCH if slow and not (sampler.listens or supply.live) else 0
        prepare = partial(_prepare, self.reader, sender(settings.device, depth))
        self.prefetcher = Prefetcher(self.stream, prepare, depth)

    def follow(self, supply: Supply) -> None:
        """Move on to what the supply holds now. After a failure, call it again before `take`."""
        sources = supply.sources()
        if sources == self.sources:
            return
        supply.require_episodes()
        self._plan.check(sources)
        population = Population.of(sources)
        count_skipped(population, self.stream.space.window, warn=False)
        self.prefetcher.drain()
        self.sources = []
        self.stream.follow(population)
        with nullcontext() if supply.live else metering(lines=False):
            self.reader.follow(sources, population)
        self.sources = sources

    def take(self) -> Batch:
        parcel, arrive = self.prefetcher.take()
        return self.reader.unpack(parcel, arrive())


def _prepare(reader: Reader, send: Send, order: Order) -> tuple[Parcel, Arrival]:
    parcel = reader.read(*order)
    return parcel, send(parcel)
