"""What every sampler offers the loader."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from rollstore.episode import Ints
from rollstore.loaders.window import Addresses, Window

# Gives the addresses of the batch with a given number.
Draw = Callable[[int], Addresses]


class Sampler(ABC):
    @abstractmethod
    def bind(self, lengths: Ints, window: Window, batch_size: int, seed: int) -> Draw:
        """Prepare to draw from episodes of these lengths, at least one of which has a window."""
