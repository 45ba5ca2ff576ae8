"""Discounted sums of the rewards ahead of every step, worked out once for each episode."""

from typing import NamedTuple

import numpy as np

from rollstore.episode import Field, Floats, Ints, Values, groups_of, ranges
from rollstore.loaders.gather.mmap import FlatColumn
from rollstore.loaders.gather.rows import Memory
from rollstore.loaders.sources.base import EpisodeSource
from rollstore.loaders.sources.episode_values import EpisodeValues

# Rewards are summed for about this many steps at a time, which bounds the memory.
_BLOCK_STEPS = 1 << 20


class Horizon(NamedTuple):
    discount: float
    steps: int | None  # None reaches the end of the episode.


def computed_dtype(field: Field) -> np.dtype:
    """The dtype of sums and differences of a field."""
    return np.dtype(np.float64 if field.dtype == "float64" else np.float32)


class Sums:
    """The discounted sum over one horizon for each step of a source, readable as a column."""

    column: FlatColumn

    def __init__(self, horizon: Horizon, reward: Field) -> None:
        self._horizon = horizon
        self._episode_values = EpisodeValues(np.zeros(reward.shape, computed_dtype(reward)))

    def follow(self, source: EpisodeSource) -> None:
        """Bring the sums up to date, reading only the episodes that are new or have changed."""
        episode_values, lengths = self._episode_values, source.lengths
        changed = episode_values.follow(
            source.ids, source.origins, source.origins + lengths, 0
        ).episodes
        firsts = episode_values.base + source.origins
        for group in groups_of(lengths[changed], _BLOCK_STEPS):
            episodes = changed[group]
            rewards = source.values("reward", episodes)
            sums = discounted_sums(rewards, lengths[episodes], self._horizon)
            episode_values.values[ranges(firsts[episodes], lengths[episodes])] = sums
        self.column = FlatColumn(Memory(episode_values.values, firsts))


def discounted_sums(rewards: Values, lengths: Ints, horizon: Horizon) -> Floats:
    """The discounted sum of the rewards ahead of each step, for episodes laid end to end.

    Each pass doubles the steps summed, so there are about log T passes.
    """
    rewards = rewards.astype(np.float64)
    left = np.repeat(np.cumsum(lengths), lengths) - np.arange(len(rewards))
    left = left.reshape(-1, *[1] * (rewards.ndim - 1))

    def joined(near: Floats, steps: int, far: Floats) -> Floats:
        """Sums of `steps` steps, each followed by the sum in `far` that starts after them."""
        out = near.copy()
        out[:-steps] += np.where(left[:-steps] > steps, horizon.discount**steps * far[steps:], 0)
        return out

    longest = int(lengths.max())
    total_steps = horizon.steps or longest
    if total_steps >= longest:
        total_steps = 1 << (longest - 1).bit_length()
    sums, steps = rewards, 1
    # As in exponentiation by squaring: each binary digit doubles the steps, and a 1 adds one more.
    for digit in f"{total_steps:b}"[1:]:
        sums, steps = joined(sums, steps, sums), 2 * steps
        if digit == "1":
            sums, steps = joined(rewards, 1, sums), steps + 1
    return sums
