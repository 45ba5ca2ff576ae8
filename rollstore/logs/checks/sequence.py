"""Checks that an episode's steps make sense together."""

from collections.abc import Iterator

import numpy as np

from rollstore.episode import Bools, Floats, Values
from rollstore.logs.arrays import any_in_row, flat_rows, is_text
from rollstore.logs.checks.base import CheckInput, Failure, first_rows
from rollstore.logs.vocabulary import AVAILABLE_ACTIONS, is_time_stamp, plain

# A `time` that falls at this share of steps or more is a duration or a countdown, and no clock.
_MOST_BACKWARDS = 0.25
# An interval is a gap if it is this many times the usual one, as when one frame is dropped, and
# also lies this many median deviations above it, so that a clock's jitter makes none.
_LEAST_GAP, _GAP_DEVIATIONS = 1.5, 20
_FEWEST_INTERVALS = 4  # Fewer do not show what is usual.


def time_order(inputs: CheckInput) -> Iterator[Failure]:
    """Fails the episodes whose clock runs backwards."""
    episodes = inputs.episodes
    name = inputs.clock
    if name is None or name not in episodes.data or episodes.data[name].dtype.kind not in "iuf":
        return
    clock = episodes.data[name]
    backwards = np.append(False, any_in_row(clock[1:] < clock[:-1]))
    backwards[episodes.starts] = False
    if inputs.recipe.roles.time or is_time_stamp(name) or backwards.mean() < _MOST_BACKWARDS:
        for episode, row, step in first_rows(episodes, np.flatnonzero(backwards)):
            found = f"{clock[row]} after {clock[row - 1]} at step {step}"
            yield Failure(episode, name, expected="time that runs forwards", found=found)


def time_gap(inputs: CheckInput) -> Iterator[Failure]:
    """Fails the episodes whose clock jumps ahead or stands still, going by its usual pace there."""
    episodes, name = inputs.episodes, inputs.clock
    if name is None or name not in episodes.data or episodes.data[name].dtype.kind not in "iuf":
        return
    clock = flat_rows(episodes.data[name])[:, 0].astype(np.float64)
    with np.errstate(invalid="ignore"):
        intervals = np.diff(clock, prepend=np.nan)
    intervals[episodes.starts] = np.nan
    least, most = (each.reduceat(intervals, episodes.starts) for each in (np.fmin, np.fmax))
    uneven = (least >= 0) & (most > _LEAST_GAP * least) & (episodes.lengths > _FEWEST_INTERVALS)
    warning = (
        f"'{name}' has a gap or a stall in some episodes, so steps may be missing or repeated. To "
        'list them and set them aside, set checks.time_gap = "quarantine" in a recipe.'
    )
    for i in np.flatnonzero(uneven).tolist():
        start = episodes.starts[i]
        if found := _gap_or_stall(intervals[start : start + episodes.lengths[i]]):
            yield Failure(i, name, expected="time at an even pace", found=found, warning=warning)


def _gap_or_stall(intervals: Floats) -> str | None:
    """An episode's first gap or stall, in words. `intervals` has the time before each step."""
    ticks = np.flatnonzero((intervals > 0) & np.isfinite(intervals))
    if len(ticks) and (gap := _first_outlier(intervals[ticks])) is not None:
        usual = np.median(intervals[ticks])
        return f"a gap of {intervals[ticks[gap]]:g} before step {ticks[gap]}, not {usual:g}"
    # A coarse clock gives every stamp to several steps, so a stall is a stamp with unusually many.
    edges = np.concatenate([[0], ticks, [len(intervals)]])
    if (stall := _first_outlier(np.diff(edges).astype(np.float64))) is not None:
        return f"a stall from step {edges[stall]} to step {edges[stall + 1] - 1}"
    return None


def _first_outlier(values: Floats) -> int | None:
    usual = np.median(values)
    limit = max(_LEAST_GAP * usual, usual + _GAP_DEVIATIONS * np.median(np.abs(values - usual)))
    return int(np.argmax(values > limit)) if values.max() > limit else None


def available_action(inputs: CheckInput) -> Iterator[Failure]:
    """Fails the episodes with an action that the log's own mask of available actions forbids."""
    data = inputs.episodes.data
    if "action" not in data:
        return
    for name in data:
        if plain(name.rpartition(".")[2]) not in AVAILABLE_ACTIONS or is_text(data[name]):
            continue
        if (forbidden := _forbidden(data["action"], data[name] != 0)) is None:
            continue
        if "alive" in data and data["alive"].shape == forbidden.shape:
            forbidden &= data["alive"]
        expected = f"what '{name}' allows"
        warning = f"Some actions are ones that '{name}' forbids."
        for episode, _, step in first_rows(inputs.episodes, np.flatnonzero(any_in_row(forbidden))):
            found = f"another at step {step}"
            yield Failure(episode, "action", expected=expected, found=found, warning=warning)


def _forbidden(action: Values, allowed: Bools) -> Bools | None:
    """Which actions are not allowed. None unless actions are one-hot or are numbers of choices."""
    if is_text(action) or allowed.ndim < 2:
        return None
    if action.shape == allowed.shape:
        one_hot = np.isin(action, (0, 1)).all()
        return np.asarray(((action != 0) & ~allowed).any(axis=-1)) if one_hot else None
    if action.shape not in (allowed.shape[:-1], (*allowed.shape[:-1], 1)):
        return None
    chosen = action.reshape(*allowed.shape[:-1], 1) == np.arange(allowed.shape[-1])
    return np.asarray(~(chosen & allowed).any(axis=-1))


def unfinished(inputs: CheckInput) -> Iterator[Failure]:
    """Fails an episode that the log stops in the middle of."""
    warning = "Its last episode is unfinished. It was kept."
    for i in np.flatnonzero(inputs.endings == "unfinished").tolist():
        yield Failure(i, None, expected="an end flag", found="none", warning=warning)
