"""A shuffled order of any size, which takes no memory and can be entered anywhere."""

import numpy as np

from rollstore.episode import Ints
from rollstore.randomness import Bits, bits, key_of

# A Feistel network on few bits shuffles unevenly, and so few numbers can just be sorted.
_MOST_SORTED = 1 << 14
_ROUNDS = 6  # Of the Feistel network. Changing it would change every seeded order.


def shuffled(numbers: Ints, total: int, seed: int, epoch: int) -> Ints:
    """The values at positions `numbers` of a seeded shuffle of `range(total)`."""
    keys = [key_of(seed, "shuffle", epoch, number) for number in range(_ROUNDS)]
    if total <= _MOST_SORTED:
        return np.argsort(bits(keys[0], np.arange(total)), kind="stable")[numbers]
    # A Feistel network permutes a power of four. Numbers that leave the range go through it again.
    half = ((total - 1).bit_length() + 1) // 2
    out = _permuted(numbers.view(np.uint64), half, keys)
    outside = np.flatnonzero(out >= total)
    while len(outside):
        out[outside] = _permuted(out[outside], half, keys)
        outside = outside[out[outside] >= total]
    return out.view(np.int64)


def _permuted(numbers: Bits, half: int, keys: list[np.uint64]) -> Bits:
    left, right = numbers >> half, numbers & ((1 << half) - 1)
    for key in keys:
        left, right = right, left ^ (bits(key, right) >> (64 - half))
    return np.asarray((left << half) | right, np.uint64)
