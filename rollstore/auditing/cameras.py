"""The checks on images: a camera that is blank, or frozen."""

from collections.abc import Iterator
from math import ceil, sqrt

import numpy as np

from rollstore.auditing.findings import Finding, finding, span
from rollstore.auditing.pauses import Pauses
from rollstore.auditing.scores import ALARM, standing_out
from rollstore.auditing.stretches import Stretches
from rollstore.cameras.shapes import channels_last
from rollstore.episode import Bools, Floats, Values
from rollstore.progress import meter
from rollstore.storage.selection import Selection

_PIXELS = 1500  # About this many of each frame are looked at.
_BLANK = 0.1  # A frame with less than this share of the usual contrast is blank.
_BLANK_FLOOR = 0.25  # In frames. It is so low that a single blank frame stands out.
_RARE = 1 / 2  # A camera can fail for a whole day's recordings, and that is never normal.
# Where nothing is in range, depth is NaN, infinite or the largest float, whose square overflows.
_OUT_OF_RANGE = 1e15


def audit_camera(
    selection: Selection, name: str, stretches: Stretches, at_rest: Bools, warnings: list[str]
) -> Iterator[Finding]:
    """`at_rest` flags the steps at which nothing moves, so that a still image is no fault."""
    contrast, change = _measure_frames(selection, name)
    starts, lengths = stretches.starts, stretches.lengths
    # A first frame differs from another episode's last, so it takes the change of the second.
    change[starts] = np.where(lengths > 1, change[np.minimum(starts + 1, len(change) - 1)], 0)
    usual_contrast, usual_change = (
        np.median(np.add.reduceat(each, starts) / lengths) for each in (contrast, change)
    )
    if not usual_contrast or (not usual_change and np.median(lengths) > 1):
        how = "frozen" if usual_contrast else "blank"
        warnings.append(f"{name} is {how} in most episodes, so none of them stands out for that.")

    firsts, counts = stretches.longest_spans(contrast < _BLANK * usual_contrast)
    scores = standing_out(np.log(counts + _BLANK_FLOOR), _RARE)
    for i in np.flatnonzero(scores >= ALARM):
        steps = firsts[i], firsts[i] + counts[i]
        detail = f"{name} is blank {span(*steps)}."
        yield finding(stretches.ids[i], "blank", name, scores[i], detail, steps)

    pauses = Pauses()
    pauses.add(stretches, change / usual_change, excused=at_rest)
    yield from pauses.findings("frozen", name, stretches, _RARE)


def _measure_frames(selection: Selection, name: str) -> tuple[Floats, Floats]:
    """For each frame, its contrast and how much it differs from the frame before."""
    contrasts, changes, last = [], [], None
    for frames in selection.blocks(name):
        few = _few_pixels(frames)
        contrasts.append(few.std(axis=2).max(axis=1))
        steps = np.diff(few, axis=0, prepend=few[:1] if last is None else last)
        changes.append(np.abs(steps).mean(axis=(1, 2)))
        last = few[-1:]
        meter().advance(frames.nbytes)
    return np.concatenate(contrasts), np.concatenate(changes)


def _few_pixels(frames: Values) -> Values:
    """Evenly spaced pixels, with the shape (frames, planes, pixels)."""
    if frames.ndim > 3 and channels_last(frames.shape[-3:]):
        frames = np.moveaxis(frames, -1, -3)
    stride = ceil(sqrt(frames.shape[-2] * frames.shape[-1] / _PIXELS))
    few = np.ascontiguousarray(frames[..., ::stride, ::stride], np.float32)
    if frames.dtype.kind == "f":
        few = np.where(np.abs(few) < _OUT_OF_RANGE, few, 0)
    return few.reshape(len(few), -1, few.shape[-2] * few.shape[-1])
