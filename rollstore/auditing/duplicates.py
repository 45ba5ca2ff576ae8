"""The check for episodes that nearly repeat one in another split, and so leak into evaluation."""

import zlib
from collections.abc import Iterator
from math import ceil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.auditing.findings import Finding, finding
from rollstore.auditing.scores import ALARM
from rollstore.auditing.signals import Block
from rollstore.episode import SPLITS, Floats, Ints
from rollstore.storage.selection import Selection

_SEGMENTS = 8  # A signal's course is its mean in each of these.
_DIMENSIONS = 24
_NEAR = 0.15  # Of the usual distance from an episode to the one most like it.
_NEAREST = 0.001  # Of the same. Nearer than this, all score the same.
_SAMPLE = 256  # Episodes that set that distance.
# Sketches are sorted along one axis, and each is compared with this many on either side.
_WINDOW = 2048
_AT_ONCE = 64  # Sketches whose distances are worked out together.
_FEWEST = 3  # With two episodes, the distance between them is also the usual one.


class Sketches:
    """A few numbers for each episode, which are near each other if the episodes' signals are.

    They are a random projection of the courses of all signals, which keeps distances roughly.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._splits = pc.index_in(selection.column("split"), pa.array(SPLITS)).to_numpy()
        self._wanted = len(np.unique(self._splits)) > 1
        self._points = np.zeros((len(self._splits) if self._wanted else 0, _DIMENSIONS))
        self._projections: dict[str, Floats] = {}

    def add(self, name: str, block: Block, weights: Floats) -> None:
        if not self._wanted:
            return
        if name not in self._projections:
            rng = np.random.default_rng(zlib.crc32(name.encode(errors="replace")))
            random = rng.standard_normal((len(weights), _SEGMENTS, _DIMENSIONS))
            self._projections[name] = random * weights[:, None, None]
        stretches = block.stretches
        edges = stretches.lengths[:, None] * np.arange(_SEGMENTS + 1) // _SEGMENTS
        firsts = (stretches.starts[:, None] + edges[:, :-1]).ravel()
        sums = np.add.reduceat(block.values, firsts, axis=1).reshape(len(weights), -1, _SEGMENTS)
        points = np.tensordot(sums / np.diff(edges), self._projections[name], ([0, 2], [0, 1]))
        np.add.at(self._points, stretches.episodes, points)

    def findings(self) -> Iterator[Finding]:
        rows = np.flatnonzero(self._points.any(axis=1) & np.isfinite(self._points).all(axis=1))
        if len(rows) < _FEWEST:
            return
        rows = rows[np.argsort(self._points[rows, 0], kind="stable")]
        points, splits = self._points[rows] - np.median(self._points[rows], 0), self._splits[rows]
        some = np.arange(0, len(rows), ceil(len(rows) / _SAMPLE))
        _, to_any_other = _nearest(points, some, groups=np.arange(len(rows)))
        usual = np.median(to_any_other)
        held_out = np.flatnonzero(splits != SPLITS.index("train"))
        twins, distances = _nearest(points, held_out, groups=splits)
        near = distances < _NEAR * usual
        scores = ALARM * np.log(np.maximum(distances[near] / usual, _NEAREST)) / np.log(_NEAR)
        for one, other, score in zip(rows[held_out[near]], rows[twins[near]], scores, strict=True):
            yield self._finding(one, other, score)
            yield self._finding(other, one, score)

    def _finding(self, row: int, twin: int, score: float) -> Finding:
        ids, steps = self._selection.ids, (0, self._selection.lengths[row])
        here, there = SPLITS[self._splits[row]], SPLITS[self._splits[twin]]
        detail = f"It is in {here}, and nearly the same as episode {ids[twin]} in {there}."
        return finding(ids[row], "duplicate", None, score, detail, steps, twin=int(ids[twin]))


def _nearest(points: Floats, wanted: Ints, groups: Ints) -> tuple[Ints, Floats]:
    """For each wanted point, the nearest one that is in another group, and the distance to it."""
    found, distances = np.zeros(len(wanted), np.int64), np.zeros(len(wanted))
    squares = np.square(points).sum(axis=1)
    # Points that are worked out together share a window, so they must lie close in the order.
    cuts = np.flatnonzero(np.diff(wanted // _WINDOW) | np.diff(np.arange(len(wanted)) // _AT_ONCE))
    for at in np.split(np.arange(len(wanted)), cuts + 1) if len(wanted) else ():
        some = wanted[at]
        window = slice(max(some[0] - _WINDOW, 0), some[-1] + _WINDOW)
        apart = squares[some, None] + squares[window] - 2 * points[some] @ points[window].T
        apart[groups[some, None] == groups[window]] = np.inf
        found[at], distances[at] = window.start + apart.argmin(axis=1), apart.min(axis=1)
    return found, np.sqrt(distances.clip(0))
