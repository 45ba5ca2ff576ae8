"""What a loader should serve, worked out one step at a time, and ways to look at batches."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

from rollstore.loaders import (
    ByEpisode,
    Epoch,
    Lanes,
    Mixture,
    Prioritized,
    Recency,
    Sweep,
    Uniform,
    VisitCount,
)

PLACEMENTS = ["mmap", "compressed", "device"]
SAMPLERS = [
    Uniform(),
    ByEpisode(around_step=True),
    Recency([1, 2]),
    Mixture([1]),
    Epoch(),
    Sweep(),
    Lanes(),
    VisitCount(),
    Prioritized(),
]

traces_batches = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="The compiler of older releases cannot trace a whole batch."
)


def name_of(sampler):
    return type(sampler).__name__


def allowed_starts(size, length, pad):
    most = length - 1
    named = {"none": (0, 0), "before": (most, 0), "after": (0, most), "both": (most, most)}
    before, after = named.get(pad, pad)
    return range(-before, size - length + after + 1)


def naive(values, steps, fill, known=None):
    """`values[t]` and its mask for each t. Rows that are not `known` are masked like padding."""
    rows, mask = [], []
    for t in np.ravel(steps):
        nearest = min(max(t, 0), len(values) - 1)
        mask.append(t == nearest and (known is None or known[t]))
        rows.append(values[nearest] if mask[-1] or fill == "edge" else np.zeros_like(values[0]))
    shape = np.shape(steps)
    return np.array(rows).reshape(shape + values.shape[1:]), np.array(mask).reshape(shape)


def addresses_of(batch):
    return list(zip(batch.episode.tolist(), batch.start.tolist(), strict=True))


def addresses(loader, batches=None):
    return [address for batch in islice(loader, batches) for address in addresses_of(batch)]


def take(loader, count):
    return [next(loader) for _ in range(count)]


def assert_same(found, expected):
    """Batches, or lists of them, with the same structure, dtypes and values."""
    (ours, structure), (theirs, wanted) = pytree.tree_flatten(found), pytree.tree_flatten(expected)
    assert structure == wanted
    for one, other in zip(ours, theirs, strict=True):
        assert one.dtype == other.dtype
        assert torch.equal(one, other)


def assert_distribution(draws, weights):
    """Each outcome is within 4.5 standard deviations of its share, and no other occurs."""
    seen, total = Counter(draws), sum(weights.values())
    assert seen.keys() == {outcome for outcome, weight in weights.items() if weight}
    for outcome, weight in weights.items():
        expected = len(draws) * weight / total
        assert abs(seen[outcome] - expected) <= 4.5 * expected**0.5, outcome
