"""The episodes that a loader draws from, across all its stores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollstore.episode import Ints
from rollstore.loaders.kernels import find
from rollstore.loaders.samplers.window import FILLER, Addresses
from rollstore.loaders.sources.base import EpisodeSource

# A key has the episode's id in this many low bits, and the number of its source above them.
_ID_BITS = 48


class Population(NamedTuple):
    """One entry for each episode, in order of source and then of id."""

    keys: Ints  # The source and the id in one number, which never changes.
    lengths: Ints
    origins: Ints  # The steps that each has lost from its start.
    source_count: int

    @classmethod
    def of(cls, sources: Sequence[EpisodeSource]) -> "Population":
        if len(sources) == 1:
            return cls(sources[0].ids, sources[0].lengths, sources[0].origins, 1)
        return cls(
            np.concatenate([join_key(number, each.ids) for number, each in enumerate(sources)]),
            np.concatenate([each.lengths for each in sources]),
            np.concatenate([each.origins for each in sources]),
            len(sources),
        )

    def translate(self, addresses: Addresses, old: "Population", lowest_start: int) -> Addresses:
        """Addresses in an older population, as they are in this one. Lost ones become filler."""
        episode, found = find(self.keys, old.keys[addresses.episode])
        start = addresses.start + old.origins[addresses.episode] - self.origins[episode]
        found &= (addresses.episode != FILLER) & (start >= lowest_start)
        return Addresses(
            np.where(found, episode, FILLER), np.where(found, start, 0), addresses.weight
        )


def join_key(source: int | Ints, ids: Ints) -> Ints:
    return np.asarray((source << _ID_BITS) + ids)


def source_and_id(keys: Ints) -> tuple[Ints, Ints]:
    """Undo `join_key`."""
    return keys >> _ID_BITS, keys & ((1 << _ID_BITS) - 1)
