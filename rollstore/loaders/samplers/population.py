"""The episodes that a loader draws from, across all its stores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollstore.episode import Ints
from rollstore.loaders.kernels import find
from rollstore.loaders.samplers.window import FILLER, Addresses
from rollstore.loaders.sources.base import EpisodeSource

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

    def adopt(self, addresses: Addresses, old: "Population", lowest: int) -> Addresses:
        """Addresses in an older population, as they are in this one. Lost ones become filler."""
        episode, found = find(self.keys, old.keys[addresses.episode])
        start = addresses.start + old.origins[addresses.episode] - self.origins[episode]
        found &= (addresses.episode != FILLER) & (start >= lowest)
        return Addresses(np.where(found, episode, FILLER), start * found, addresses.weight)


def join_key(source: int | Ints, ids: Ints) -> Ints:
    return np.asarray((source << _ID_BITS) + ids)


def unjoin_key(keys: Ints) -> tuple[Ints, Ints]:
    """The sources and the ids."""
    return keys >> _ID_BITS, keys & ((1 << _ID_BITS) - 1)
