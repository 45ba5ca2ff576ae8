"""One entry's values over an episode, as an SVG path. A page has too many to draw as figures."""

from typing import NamedTuple

import numpy as np

from rollstore.episode import Floats, Ints, Values
from rollstore.reporting.measures import drawable, finite

WIDTH, HEIGHT = 600, 90  # Of the box in which a path lies. The page stretches it to fit.
STRETCHES = 120  # A long series is drawn through the extremes of this many stretches of steps.


class Line(NamedTuple):
    path: str
    low: float | None  # None if no value is finite.
    high: float | None
    gaps: bool  # Whether some values are not finite.


def line(steps: Ints, values: Values, length: int) -> Line:
    """Draw the values at some of an episode's `length` steps, from the lowest to the highest."""
    if not len(known := finite(values)):
        return Line("", None, None, True)
    floats = drawable(values)
    low, high, kept = np.nanmin(floats), np.nanmax(floats), _extremes(floats)
    heights = (floats[kept] - low) / (high - low) if low < high else floats[kept] * 0 + 0.5
    points = np.stack([(steps[kept] + 0.5) / length * WIDTH, (1 - heights) * HEIGHT], axis=1)
    runs = np.split(points.round(), np.flatnonzero(np.diff(np.isnan(heights))) + 1)
    path = "".join(_run(each.astype(np.int64)) for each in runs if not np.isnan(each[0, 1]))
    return Line(path, known.min().item(), known.max().item(), len(known) < len(values))


def _extremes(values: Floats) -> Ints:
    """Where each stretch has its lowest and its highest value, so that a spike is never lost."""
    if len(values) <= 2 * STRETCHES:
        return np.arange(len(values))
    size = -(-len(values) // STRETCHES)
    stretches = np.pad(values, (0, -len(values) % size), constant_values=np.nan).reshape(-1, size)
    lowest = np.nan_to_num(stretches, nan=np.inf).argmin(axis=1)
    highest = np.nan_to_num(stretches, nan=-np.inf).argmax(axis=1)
    inner = np.stack([lowest, highest]) + np.arange(0, len(values), size)
    return np.union1d(inner, [0, len(values) - 1])


def _run(points: Ints) -> str:
    """A path through points. Relative moves are shorter, and a move of nothing draws a dot."""
    moves = " ".join(map(str, np.diff(points, axis=0).ravel().tolist())) or "0 0"
    return f"M{points[0, 0]} {points[0, 1]}l{moves.replace(' -', '-')}"
