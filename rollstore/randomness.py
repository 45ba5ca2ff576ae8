"""Random numbers that are a function of a key and a counter, and of nothing else.

Any draw of a run can be made at once, in any process, and stays the same in later releases of
NumPy. NumPy's own generators cannot be evaluated at an array of counters, so this is SplitMix64.
"""

import numpy as np
import xxhash
from numpy.typing import NDArray

from rollstore.episode import Floats, Ints

Bits = NDArray[np.uint64]

STRIDE = np.uint64(0x9E3779B97F4A7C15)
ROUNDS = (
    (np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)),
    (np.uint64(27), np.uint64(0x94D049BB133111EB)),
)
LAST_SHIFT = np.uint64(31)


def key_of(seed: int, *purpose: str | int) -> np.uint64:
    """The key of an independent stream for each seed and purpose."""
    return np.uint64(xxhash.xxh3_64_intdigest(" ".join(map(str, (seed, *purpose))).encode()))


def bits(key: np.uint64 | Bits, counters: Ints | Bits) -> Bits:
    """64 random bits for each counter, from the stream with this key."""
    mixed: Bits = counters.view(np.uint64) * STRIDE + key
    for shift, factor in ROUNDS:
        mixed ^= mixed >> shift
        mixed *= factor
    mixed ^= mixed >> LAST_SHIFT
    return mixed


def below(random: Bits, limits: int | Ints) -> Ints:
    """Uniform integers from 0 up to each limit. The bias is at most limit / 2**64."""
    if isinstance(limits, int):  # NumPy divides by one number many times as fast as it takes `%`.
        return np.asarray(random - random // np.uint64(limits) * np.uint64(limits)).view(np.int64)
    return np.asarray(random % np.asarray(limits).astype(np.uint64)).view(np.int64)


def unit(random: Bits) -> Floats:
    """Uniform floats from 0 up to 1."""
    return (random >> np.uint64(11)) * 2.0**-53
