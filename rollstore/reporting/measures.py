"""Summaries of numbers of any type and size, among which may be NaN and infinities."""

from typing import NamedTuple

import numpy as np

from rollstore.episode import Floats, Ints, Values

_BINS = 40
_LARGEST = 1e300  # Beyond this, the width of an axis can overflow.
_LARGEST_WHOLE = 1e9  # Larger whole numbers are binned as any other floats are.
_FEWEST_BINS = 13  # A narrow range is widened to about this many, so that no bar fills the chart.
_NEGLIGIBLE = 1e-12  # Values whose range is this small a share of their size count as constant.


class Spread(NamedTuple):
    """Summary statistics. The extremes keep their type, so that large integers stay exact."""

    min: float
    median: float
    mean: float
    std: float
    max: float


def real(values: Values) -> Values:
    """The magnitudes of complex values. Other values are unchanged."""
    return np.abs(values) if values.dtype.kind == "c" else values


def finite(values: Values) -> Values:
    return np.asarray(values[np.isfinite(values)])


def drawable(values: Values) -> Floats:
    """The values as floats that can be plotted, with NaN for whatever is not finite."""
    floats = values.astype(np.float64)
    return np.where(np.isfinite(floats), floats.clip(-_LARGEST, _LARGEST), np.nan)


def spread(values: Values) -> Spread | None:
    """Summarise the finite values. None if there are none."""
    if not len(values := finite(values)):
        return None
    low, high = values.min().item(), values.max().item()
    # A power of two loses no bits, and keeps sums and squares from overflowing.
    exponent = int(np.frexp(float(max(abs(low), abs(high))))[1])
    scaled = np.ldexp(values.astype(np.float64), -exponent)
    moments = np.ldexp([np.median(scaled), scaled.mean(), scaled.std()], exponent)
    median, mean, std = moments.tolist()
    return Spread(low, median, mean, std if low < high else 0, high)


def bin_edges(values: Values) -> Floats:
    """The edges of a histogram's bins. At least one value must be finite.

    Whole numbers get bins that each span equally many of them.
    """
    floats = drawable(finite(values))
    low, high = float(floats.min()), float(floats.max())
    size = max(abs(low), abs(high))
    if size < _LARGEST_WHOLE and (floats == floats.round()).all():
        width = (high - low) // _BINS + 1
        margin = max((_FEWEST_BINS - 1 - (high - low)) // 2, 0)
        return np.arange(low - margin - 0.5, high + margin + width, width, dtype=np.float64)
    if high - low <= max(size * _NEGLIGIBLE, 1 / _LARGEST):
        reach = max(size / 10, _NEGLIGIBLE)
        return np.linspace(low - reach, high + reach, _FEWEST_BINS + 1, dtype=np.float64)
    return np.linspace(low, high, _BINS + 1, dtype=np.float64)


def binned(values: Values, edges: Floats) -> Ints:
    return np.histogram(drawable(finite(values)), edges)[0]


def spaced(count: int, most: int) -> Ints:
    """Up to `most` of the numbers below `count`, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)
