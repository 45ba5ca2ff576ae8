"""Prioritised experience replay."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from rollstore.arguments import number, whole_number
from rollstore.episode import Floats, Ints, Values
from rollstore.errors import UsageError
from rollstore.loaders.compiling import compiled
from rollstore.loaders.kernels import bisect
from rollstore.loaders.samplers.base import Draws, Sampler, Space
from rollstore.loaders.samplers.per_window import PerWindow
from rollstore.loaders.samplers.population import join_key
from rollstore.loaders.samplers.weight_trees import SumTree
from rollstore.loaders.samplers.window import Addresses

# With alpha up to 4, no sum of weights then overflows.
_HIGHEST_PRIORITY = 1e70
_NO_SOURCE = np.zeros(1, np.int64)


@dataclass(frozen=True)
class Prioritized(Sampler):
    """A window's chance is proportional to `priority ** alpha`, with replacement.

    `batch.weight` is `chance ** -beta`, scaled so that the least likely window would have 1. With
    `anneal`, beta rises evenly to 1 over that many batches. A new window has the highest priority
    set so far, or else 1, until `loader.update_priorities` gives it one.
    """

    alpha: float = 0.6
    beta: float = 0.4
    _: KW_ONLY
    anneal: int | None = None

    listens: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", number("alpha", self.alpha, 0, 4))
        object.__setattr__(self, "beta", number("beta", self.beta, 0, 1))
        if self.anneal is not None:
            object.__setattr__(self, "anneal", whole_number("anneal", self.anneal, 1))

    def bind(self, space: Space) -> Draws:
        return PriorityDraws(space, self)


class PriorityDraws(PerWindow):
    """The draws of `Prioritized`. Each window's leaf holds `priority ** alpha`."""

    def __init__(self, space: Space, spec: Prioritized) -> None:
        self._spec = spec
        super().__init__(space, vacant=0.0, fresh=1.0)

    def build_tree(self) -> None:
        self._tree = SumTree(self.episode_values.values)

    def update_tree(self, places: Ints) -> None:
        self._tree.update(places)

    def draw(self, epoch: int, batch: int) -> Addresses:
        least, beta = self._tree.least, self._spec.beta
        if least == np.inf:
            raise UsageError(
                "Every window has priority 0, so none can be drawn. Add a small constant to the "
                "priorities that you set."
            )
        if self._spec.anneal:
            beta += (1 - beta) * min(self.drawn / self._spec.anneal, 1)
        places = self._tree.draw(self.random(self.space.batch_size))
        self.drawn += 1
        weight = (least / self.episode_values.values[places]) ** beta
        return self.addresses(places, weight.astype(np.float32))

    def update(self, keys: Ints, starts: Ints, priorities: Floats) -> int:
        """Set the priorities of those addresses that have a window, and give their number."""
        held, places = self.episode_values, np.empty(len(keys), np.int64)
        bounds = held.keys, held.low, held.high, held.base
        count = _keep_found(*bounds, keys, starts, self.space.window.before, places, priorities)
        places, priorities = places[: abs(count)], priorities[: abs(count)]
        if count < 0:
            raise UsageError(
                "Priorities must be finite and not negative, and these run from "
                f"{priorities.min()} to {priorities.max()}. None was set. Give absolute errors, "
                "and check that the loss has not diverged."
            )
        leaves = priorities**self._spec.alpha
        self.fresh = max(self.fresh, _set_leaves(held.values, places, priorities, leaves))
        self.update_tree(places)
        return len(places)


def set_priorities(draws: Draws, source: Any, episode: Any, start: Any, priority: Any) -> int:
    """Check the arguments of `SegmentLoader.update_priorities`, and apply them."""
    if not isinstance(draws, PriorityDraws):
        raise UsageError("Only a loader with sampler=Prioritized() has priorities.")
    if source is None and draws.space.population.source_count > 1:
        raise UsageError("The loader has several stores, so give source=batch.source as well.")
    sources = _NO_SOURCE if source is None else _flat(source)
    episodes, starts, priorities = _flat(episode), _flat(start), _flat(priority)
    if any(values.dtype.kind not in "iu" for values in (sources, episodes, starts) if values.size):
        raise UsageError("Addresses are integers. Give batch.episode, batch.start, priorities.")
    if len(starts) != len(episodes) or {len(sources), len(priorities)} - {1, len(episodes)}:
        raise UsageError(
            f"There are {len(episodes):,} episodes, {len(starts):,} starts and "
            f"{len(priorities):,} priorities. Give one of each for a segment: reduce an error for "
            "each step with max or mean."
        )
    keys = episodes.astype(np.int64)
    if source is not None:
        keys = join_key(sources.astype(np.int64), keys)
    each = np.empty(len(keys))
    each[:] = priorities
    return draws.update(keys, starts.astype(np.int64), each)


def _flat(values: Any) -> Values:
    if isinstance(values, torch.Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values).ravel()


@compiled
def _keep_found(
    held: Any,
    low: Any,
    high: Any,
    base: Any,
    keys: Any,
    starts: Any,
    before: int,
    places: Any,
    priorities: Any,
) -> int:
    """List the leaves of the addresses that have a window, and move their priorities to the front.

    Returns how many there are, which is negated if one of those priorities is not allowed.
    """
    bisect(held, keys, places)
    count, sign = 0, 1
    for i in range(len(keys)):
        episode, number = places[i], starts[i] + before
        if held[episode] == keys[i] and low[episode] <= number < high[episode]:
            if not 0 <= priorities[i] < _HIGHEST_PRIORITY:
                sign = -1
            places[count], priorities[count] = base[episode] + number, priorities[i]
            count += 1
    return sign * count


@compiled
def _set_leaves(values: Any, places: Any, priorities: Any, leaves: Any) -> float:
    """Gives the greatest. A priority of 0 stays 0 even with alpha=0, where the power would be 1."""
    greatest = 0.0
    for i, place in enumerate(places):
        values[place] = leaf = leaves[i] if priorities[i] > 0 else 0.0
        greatest = max(greatest, leaf)
    return greatest
