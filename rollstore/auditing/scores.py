"""Scores: how far a measure lies above its usual value, in robust standard deviations."""

from math import ceil
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from rollstore.episode import Floats

ALARM = 6.0  # The least score of a finding.
RARE = 1 / 8  # What more than this share of episodes have is normal for their store.

_MAD_TO_STD = 1.4826
# Most measures are logarithms. However alike the episodes are, one must differ from them by a
# factor of about 2.5 to raise an alarm, and by more if there are only a few to compare it with.
_LEAST_SPREAD = 0.15
_FEW = 4


class Norm(NamedTuple):
    """The usual value of a measure, and its usual spread. Both have a row for each entry."""

    centre: Floats
    spread: Floats

    @classmethod
    def of(cls, measures: Floats, rare: float = RARE, least: float = _LEAST_SPREAD) -> Self:
        """The norm of measures with the shape (..., episodes).

        The spread is wide enough to take in all but the `rare` share of them that lie highest. So
        a long tail, or a second cluster such as that of a policy's failures, raises no alarm.
        """
        count = measures.shape[-1]
        centre = all_but(measures, 1 / 2)
        deviation = _MAD_TO_STD * np.median(np.abs(measures - centre), axis=-1, keepdims=True)
        tail = (all_but(measures, rare) - centre) / max(NormalDist().inv_cdf(1 - rare), 1)
        return cls(centre, np.maximum(np.maximum(deviation, tail), least * (1 + _FEW / count)))

    def score(self, measures: Floats) -> Floats:
        return np.nan_to_num((measures - self.centre) / self.spread)


def all_but(measures: Floats, share: float) -> Floats:
    """The highest measure of each row, once this share of the highest is left out."""
    count = measures.shape[-1]
    rank = max(count - 1 - ceil(share * count), (count - 1) // 2)
    return np.partition(measures, rank, axis=-1)[..., rank : rank + 1]


def standing_out(measures: Floats, rare: float = RARE, least: float = _LEAST_SPREAD) -> Floats:
    """The score of each measure among the others."""
    return Norm.of(measures, rare, least).score(measures)
