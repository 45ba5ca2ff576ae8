"""What every sampler offers the loader."""

from abc import ABC, abstractmethod
from dataclasses import Field, fields, is_dataclass
from typing import Any, ClassVar

import numpy as np
import xxhash

from rollstore.episode import Ints
from rollstore.loaders.samplers.population import Population
from rollstore.loaders.samplers.window import Addresses, Window

# Addresses are drawn up to this many at a time, which spreads the cost of each NumPy call.
_AHEAD = 8192


class Space:
    """All that a sampler knows: which windows there are, and how many to draw at once."""

    def __init__(self, population: Population, window: Window, batch_size: int, seed: int) -> None:
        self.population, self.window, self.seed = population, window, seed
        self.batch_size = batch_size  # Of all ranks together.
        self.counts = window.counts(population.lengths)

    def over(self, population: Population) -> "Space":
        return Space(population, self.window, self.batch_size, self.seed)


class Draws(ABC):
    """A sampler at work on a space that has at least one window."""

    length: int | None = None  # The batches in an epoch, if every epoch has as many.

    def __init__(self, space: Space) -> None:
        self.space = space

    def batches(self, epoch: int) -> int | None:
        """None if the epoch never ends."""
        return self.length

    @abstractmethod
    def draw(self, epoch: int, batch: int) -> Addresses:
        """Unless the sampler is `Adaptive`, this is a function of its arguments and the space."""

    def follow(self, space: Space, sampler: "Sampler") -> "Draws":
        """The draws that go on from here, once episodes have come or gone."""
        return sampler.bind(space)


class Numbered(Draws):
    """Each address of an epoch is a function of its number, so any batch can be reached at once."""

    total: int | None = None  # The addresses in an epoch.

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._epoch, self._low, self._high = -1, 0, 0
        self._size = space.batch_size

    @abstractmethod
    def pick(self, epoch: int, numbers: Ints) -> Addresses: ...

    def draw(self, epoch: int, batch: int) -> Addresses:
        size = self.space.batch_size
        low = batch * size
        if epoch != self._epoch or not self._low <= low < self._high:
            high = min(low + self._size, self.total or low + self._size)
            self._block = self.pick(epoch, np.arange(low, high))
            self._epoch, self._low, self._high = epoch, low, high
            if self._size < _AHEAD:  # A buffer that changes all the time wastes no draws.
                self._size *= 2
        return self._block.part(low - self._low, low - self._low + size)


class Adaptive(Draws):
    """Each draw depends on what came before, so they are made in order and the state is saved."""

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
        """Each argument's default, likewise. One that is added later must keep the old draws."""
        return {each.name: _as_text(each.default) for each in _declared(self)}

    def describe(self) -> str:
        listed = ", ".join(f"{name}={text}" for name, text in self.arguments().items())
        return f"{type(self).__name__}({listed})"


def _declared(sampler: object) -> tuple[Field[Any], ...]:
    return fields(sampler) if is_dataclass(sampler) else ()


def _as_text(value: object) -> str:
    """Saved states hold this text, so it must never change. It tells long arrays apart."""
    if isinstance(value, np.ndarray):
        return f"<{len(value):,} numbers, {xxhash.xxh32_hexdigest(value.data)}>"
    return repr(value)
