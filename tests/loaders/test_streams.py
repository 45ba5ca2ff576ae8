"""What a seed draws. A saved state holds a position in this stream, so no release may change it."""

import zlib

import numpy as np
import pytest

from rollstore.loaders import SegmentLoader
from tests.loaders.reference import SAMPLERS, name_of
from tests.support import episodes

CHECKSUMS = {
    "Uniform": 0x0426B7BD,
    "ByEpisode": 0x9E545B0E,
    "Recency": 0x95218925,
    "Mixture": 0xB6C10F26,
    "Epoch": 0xF7D88E1E,
    "Sweep": 0xB4C91C93,
    "Lanes": 0x514BDA82,
    "VisitCount": 0xD7D9CA1D,
    "Prioritized": 0xADE7D654,
}


@pytest.mark.parametrize("sampler", SAMPLERS, ids=name_of)
def test_a_seed_draws_the_same_windows_in_every_release(work, sampler):
    work.read(episodes(*range(1, 60)))  # Enough windows for a tree of three levels.
    loader = SegmentLoader(work.store, 4, 64, pad="after", sampler=sampler, seed=1)
    drawn = []
    for _ in range(40):
        batch = next(loader)
        drawn += [batch.episode.tolist(), batch.start.tolist()]
        if batch.weight is not None:
            loader.update_priorities(batch.episode, batch.start, batch.episode + 1)
    checksum = zlib.crc32(np.concatenate(drawn).astype("<i8").tobytes())
    assert checksum == CHECKSUMS[name_of(sampler)]
