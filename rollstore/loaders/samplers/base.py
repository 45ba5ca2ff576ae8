"""The base classes of samplers and of their draws."""

from abc import ABC, abstractmethod
from dataclasses import Field, fields, is_dataclass
from typing import Any, ClassVar

import numpy as np
import xxhash

from rollstore.episode import Ints
from rollstore.loaders.samplers.population import Population
from rollstore.loaders.samplers.window import Addresses, Window

# Addresses are drawn up to this many at a time, which spreads the cost of each NumPy call.
_BLOCK_ADDRESSES = 8192


class Space:
    """All that a sampler knows: which windows there are, and how many to draw at once."""

    def __init__(self, population: Population, window: Window, batch_size: int, seed: int) -> None:
        self.population, self.window, self.seed = population, window, seed
        self.batch_size = batch_size  # Of all ranks together.
        self.counts = window.counts(population.lengths)

    def over(self, population: Population) -> "Space":
        return Space(population, self.window, self.batch_size, self.seed)


class Draws(ABC):
    """A sampler bound to a space, which draws its addresses. The space has at least one window."""

    length: int | None = None  # The batches in an epoch, if every epoch has as many.

    def __init__(self, space: Space) -> None:
        self.space = space

    def batches(self, epoch: int) -> int | None:
        """The number of batches in this epoch, or None if it never ends."""
        return self.length

    @abstractmethod
    def draw(self, epoch: int, batch: int) -> Addresses:
        """The addresses of one batch, for all ranks together.

        Unless the draws are `Adaptive`, this depends only on its arguments and the space.
        """

    def follow(self, space: Space, sampler: "Sampler") -> "Draws":
        """The draws that go on from here, once episodes have come or gone."""
        return sampler.bind(space)


class Numbered(Draws):
    """Draws in which an address depends only on its number, so any batch can be reached at once."""

    total: int | None = None  # The addresses in an epoch.

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._epoch, self._low, self._high = -1, 0, 0
        self._block_size = space.batch_size

    @abstractmethod
    def pick(self, epoch: int, numbers: Ints) -> Addresses: ...

    def draw(self, epoch: int, batch: int) -> Addresses:
        size = self.space.batch_size
        low = batch * size
        if epoch != self._epoch or not self._low <= low < self._high:
            high = low + self._block_size
            if self.total:
                high = min(high, self.total)
            self._block = self.pick(epoch, np.arange(low, high))
            self._epoch, self._low, self._high = epoch, low, high
            # Blocks start small, so that a buffer that changes all the time wastes no draws.
            if self._block_size < _BLOCK_ADDRESSES:
                self._block_size *= 2
        return self._block.part(low - self._low, low - self._low + size)


class Adaptive(Draws):
    """Draws that depend on what came before, so they are made in order and their state is saved."""

    @abstractmethod
    def state(self) -> dict[str, Any]: ...

    @abstractmethod
    def load(self, state: dict[str, Any]) -> None: ...


class Sampler(ABC):
    tiles: ClassVar[bool] = False  # Whether its windows lie end to end, rather than overlap.
    adds: ClassVar[tuple[str, ...]] = ()  # Fields that its batches always have.
    listens: ClassVar[bool] = False  # Whether its draws depend on what the trainer tells it.

    @abstractmethod
    def bind(self, space: Space) -> Draws: ...

    def arguments(self) -> dict[str, str]:
        """Each argument as text, which is how a loader's saved state records it."""
        return {each.name: _as_text(getattr(self, each.name)) for each in _declared(self)}

    def defaults(self) -> dict[str, str]:
        """Each argument's default as text. One that is added later must keep the old draws."""
        return {each.name: _as_text(each.default) for each in _declared(self)}

    def describe(self) -> str:
        listed = ", ".join(f"{name}={text}" for name, text in self.arguments().items())
        return f"{type(self).__name__}({listed})"


def _declared(sampler: object) -> tuple[Field[Any], ...]:
    return fields(sampler) if is_dataclass(sampler) else ()


def _as_text(value: object) -> str:
    """An argument as text, with a hash for an array. Saved states hold it, so it never changes."""
    if isinstance(value, np.ndarray):
        return f"<{len(value):,} numbers, {xxhash.xxh32_hexdigest(value.data)}>"
    return repr(value)
