"""The order of batches: where a run stands, what comes next, and this rank's share of it."""

from typing import Any, NamedTuple

import numpy as np

from rollstore.episode import Ints
from rollstore.loaders.samplers.base import Adaptive, Numbered, Sampler, Space
from rollstore.loaders.samplers.population import Population
from rollstore.loaders.samplers.window import FILLER, Addresses

# A segment's serial number has its epoch above this many bits, and its place in the epoch below.
_EPOCH_BITS = 40


class BatchRequest(NamedTuple):
    """What to read for one batch on one rank."""

    addresses: Addresses
    serial: int  # The first segment's number in the whole run.
    has_filler: bool

    def serials(self) -> Ints:
        return np.arange(self.serial, self.serial + len(self.addresses.episode))


def first_serial(epoch: int) -> int:
    return epoch << _EPOCH_BITS


class Stream:
    """One rank's sequence of batches to read, and its position in that sequence.

    Every rank draws the batch of all ranks, and takes its slice. An epoch that has begun keeps the
    episodes that it began with. Any that it loses become filler.
    """

    def __init__(self, sampler: Sampler, space: Space, rank: int, world_size: int) -> None:
        self._sampler, self._rank, self._world_size = sampler, rank, world_size
        self.space = space
        self.draws = sampler.bind(space)
        self.epoch = self.batch = 0  # Of the next batch to be consumed.
        self._ahead: list[Addresses] = []  # Drawn and not yet consumed.
        self._outdated = False  # Whether some of those may be of episodes that have gone.

    @property
    def has_epochs(self) -> bool:
        """Whether the epoch is finite."""
        return self.draws.batches(self.epoch) is not None

    @property
    def place(self) -> tuple[int, int, int]:
        """Where this rank stands in the run, which changes with each batch that it consumes."""
        return self.epoch, self.batch, self._rank

    def upcoming(self, distance: int) -> BatchRequest | None:
        """The batch `distance` after the next one, or None if it belongs to another epoch."""
        batches = self.draws.batches(self.epoch)
        if batches is not None and self.batch + distance >= batches:
            return None
        while len(self._ahead) <= distance:
            self._ahead.append(self.draws.draw(self.epoch, self.batch + len(self._ahead)))
        addresses = self._ahead[distance]
        if self.draws.space is not self.space:
            addresses = self._translated(addresses, self.draws.space.population)
        first = first_serial(self.epoch) + (self.batch + distance) * self.space.batch_size
        if self._world_size > 1:
            addresses, skipped = self._share(addresses)
            first += skipped
        may_fill = batches is not None or self._outdated
        return BatchRequest(addresses, first, may_fill and bool(addresses.episode.min() == FILLER))

    def block(self, most: int) -> BatchRequest | None:
        """Up to so many whole batches from the next one on, if several can be drawn as one."""
        draws, size = self.draws, self.space.batch_size
        if not isinstance(draws, Numbered) or draws.space is not self.space or self._world_size > 1:
            return None
        count = min(most, draws.total // size - self.batch) if draws.total else most
        if count < 2:
            return None
        numbers = np.arange(self.batch * size, (self.batch + count) * size)
        serial = first_serial(self.epoch) + self.batch * size
        return BatchRequest(draws.pick(self.epoch, numbers), serial, has_filler=False)

    def advance(self) -> None:
        """Count the next batch as consumed."""
        if self._ahead:
            del self._ahead[0]
        self.batch += 1
        if self.batch == self.draws.batches(self.epoch):
            self.begin(self.epoch + 1)

    def begin(self, epoch: int) -> None:
        if not isinstance(self.draws, Adaptive):
            self._rebind(self.space)
            self._ahead.clear()
        self.epoch, self.batch = epoch, 0

    def follow(self, population: Population) -> None:
        """Switch to a new set of episodes. If the sampler refuses them, nothing changes."""
        old, space = self.space.population, self.space.over(population)
        if self.batch and self.has_epochs:
            self._sampler.bind(space)  # Any refusal comes now, and not as the next epoch begins.
        else:
            self._rebind(space)
        self.space = space
        kept = self._ahead if isinstance(self.draws, Adaptive) else []
        self._ahead = [self._translated(addresses, old) for addresses in kept]
        if kept:
            self._outdated = True

    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"epoch": self.epoch, "batch": self.batch}
        if isinstance(self.draws, Adaptive):
            # The sampler has moved past these, so they could not be drawn again.
            state["ahead"] = [list(addresses) for addresses in self._ahead]
            state["sampler"] = self.draws.state()
        elif self.draws.space is not self.space:
            state["epoch_episodes"] = list(self.draws.space.population)
        return state

    def load(self, state: dict[str, Any]) -> None:
        self.begin(state["epoch"])
        self.batch = state["batch"]
        if isinstance(self.draws, Adaptive):
            self.draws.load(state["sampler"])
            self._ahead = [Addresses(*addresses) for addresses in state["ahead"]]
            self._outdated = True
        elif "epoch_episodes" in state:
            self.draws = self._sampler.bind(self.space.over(Population(*state["epoch_episodes"])))

    def _rebind(self, space: Space) -> None:
        if self.draws.space is not space:
            self.draws = self.draws.follow(space, self._sampler)

    def _translated(self, addresses: Addresses, old: Population) -> Addresses:
        """Addresses that were drawn from an older population, translated to the current one."""
        window = self.space.window
        # A tile that has lost only its first steps still has to serve the rest.
        lowest_start = -window.before - (window.stride - 1)
        return self.space.population.translate(addresses, old, lowest_start)

    def _share(self, addresses: Addresses) -> tuple[Addresses, int]:
        """This rank's segments, and how many come before them. Filler evens out a short batch."""
        each, extra = divmod(len(addresses.episode), self._world_size)
        low = self._rank * each + min(self._rank, extra)
        size = each + 1 if self._rank < extra else each
        share = addresses.part(low, low + size)
        if 0 < extra <= self._rank:
            share = Addresses(np.append(share.episode, FILLER), np.append(share.start, 0))
        return share, low
