"""The checks on an episode as a whole: an odd length, or an odd return."""

from collections.abc import Iterator

import numpy as np

from rollstore.auditing.findings import Finding, finding
from rollstore.auditing.scores import ALARM, standing_out
from rollstore.episode import Floats
from rollstore.errors import UsageError
from rollstore.storage.selection import Selection
from rollstore.units import counted

_LEAST_LENGTH_SPREAD = 0.1  # Where all are alike, half or twice the length stands out.
_LENGTH_WEIGHT = 4 / 3  # An episode has one length but many entries, so chance matters less here.
# A return is odd only if it is this far from the usual one: as a share of the range of all
# returns, and as a share of the usual one's size.
_OF_RANGE, _OF_SIZE = 0.4, 0.25


def audit_totals(selection: Selection, warnings: list[str]) -> Iterator[Finding]:
    ids, lengths = selection.ids, selection.lengths
    scores = _LENGTH_WEIGHT * _either_way(np.log(lengths), _LEAST_LENGTH_SPREAD)
    usual = np.median(lengths)
    for i in np.flatnonzero(scores >= ALARM):
        detail = f"It has {counted(int(lengths[i]), 'step')}, where {usual:,.0f} are usual."
        yield finding(ids[i], "length", None, scores[i], detail, (0, lengths[i]))

    try:  # The returns of episodes that wait are sums of other rewards than the rest's.
        selection.require_derived("reward")
    except UsageError as error:
        warnings.append(f"Returns were left out. {error}")
        return
    returns = selection.column("return").to_numpy()
    if not (known := np.isfinite(returns)).any():
        return
    ids, lengths, returns = ids[known], lengths[known], returns[known]
    usual = np.median(returns)
    scores = _either_way(returns, max(_OF_RANGE * np.ptp(returns), _OF_SIZE * abs(usual)) / ALARM)
    for i in np.flatnonzero(scores >= ALARM):
        detail = f"Its return is {returns[i]:,.4g}, where {usual:,.4g} is usual."
        yield finding(ids[i], "return", "reward", scores[i], detail, (0, lengths[i]))


def _either_way(measures: Floats, least: float) -> Floats:
    return np.maximum(standing_out(measures, least=least), standing_out(-measures, least=least))
