"""Logs whose arrays were recorded at different rates, each stream with time stamps of its own."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from rollstore.episode import CORE_ROLES, Ints, Values, camera_of
from rollstore.errors import SourceError, listing
from rollstore.logs.arrays import ARRAYS, Array, any_in_row, rows_at
from rollstore.logs.cameras import lost_frames
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import LogValue, is_camera
from rollstore.logs.layouts.helpers.roles import Roles
from rollstore.logs.vocabulary import END_FLAGS, SIGNALS, is_clock
from rollstore.recipe import Recipe

# Before a clock's key, it names a column of the steps for which that stream has no recent row.
# Cutting removes the column, and with it those steps or their episodes.
UNMATCHED = "(unmatched) "
_USUAL_TOLERANCE = 2.5  # In a stream's usual intervals: one dropped row passes, even with jitter.
_ROUNDING = 1e-4  # Two times are the same if they differ by less than this share of an interval.
_WORDS = re.compile(r"[a-z]+|\d+")

FlatLog = dict[str, LogValue]


def align(log: FlatLog, roles: Roles, recipe: Recipe, findings: Findings) -> FlatLog:
    """The log with a row for each tick of one clock. A camera that falls short has lost frames."""
    if recipe.align.clock or len(_clock_keys(tuple(log))) > 1:
        log = _on_one_clock(log, roles, recipe, findings)
    cameras = [key for key, value in log.items() if is_camera(value)]
    return _with_lost_frames(log, cameras, roles) if cameras else log


def clocks_of(log: Mapping[str, LogValue], chosen: str | None = None) -> dict[str, Values]:
    """The arrays of time stamps that run forwards, by key."""
    clocks = {}
    for key in [*_clock_keys(tuple(log)), *filter(None, [chosen])]:
        value = log.get(key)
        if (
            isinstance(value, ARRAYS)
            and value.dtype.kind in "iuf"
            and value.shape[1:] in ((), (1,))
        ):
            times = value[:].ravel().astype(np.float64 if value.dtype.kind == "f" else np.int64)
            if len(times) > 1 and (times[1:] >= times[:-1]).all() and times[-1] > times[0]:
                clocks[key] = times
    return clocks


@lru_cache(maxsize=64)
def _clock_keys(keys: tuple[str, ...]) -> list[str]:
    return list(filter(is_clock, keys))


def _on_one_clock(log: FlatLog, roles: Roles, recipe: Recipe, findings: Findings) -> FlatLog:
    chosen = recipe.align.clock and recipe.align.clock.replace("/", ".")
    arrays = {key: value for key, value in log.items() if isinstance(value, ARRAYS)}
    leads = [key for key in roles.keys_of("action", "reward", "observation") if key in arrays]
    if not leads:
        return log
    steps = len(arrays[leads[0]])
    finals = _episode_counts(arrays, roles)
    odd = [key for key in arrays if chosen or len(arrays[key]) - steps not in (0, *finals)]
    clocks = clocks_of(log, chosen) if odd else {}
    if chosen and chosen not in clocks:
        raise SourceError(
            f"The recipe's align.clock is '{chosen}', and that is no array of times that run "
            f"forwards. Those that it has are: {listing(clocks) or 'none'}."
        )
    own = _clocks_for(leads[0], steps, clocks)
    found = {key: _clocks_for(key, len(arrays[key]), clocks) for key in odd}
    found = {key: its for key, its in found.items() if its and chosen not in its}
    if not (chosen or (own and found)):
        return log
    clock = chosen or own[0]
    if not chosen and not any(roles.role.get(k) in CORE_ROLES or is_camera(log[k]) for k in found):
        findings.warn(
            f"{listing(found)} have times of their own. To give them a row for each step, set "
            f'align.clock = "{clock}" in a recipe.'
        )
        return log
    streams = defaultdict(list)
    for key, its in (found if chosen else found | {leads[0]: own}).items():
        if any(not np.array_equal(clocks[its[0]], clocks[other]) for other in its):
            raise SourceError(
                f"{listing(its)} could each hold the times of '{key}'. Leave out the wrong ones "
                "with fields.drop in a recipe, or name each as its stream is named."
            )
        if key in found:
            streams[its[0]].append(key)
    findings.decided("align.clock", clock, "its streams have time stamps of their own")
    aligned = dict(log)
    for name, keys in streams.items():
        times, ticks = clocks[name], clocks[clock]
        usual = np.median(np.diff(times))
        slack = _ROUNDING * usual if "f" in (times.dtype.kind, ticks.dtype.kind) else 0
        latest = times.searchsorted(ticks + slack, "right") - 1
        tolerance = recipe.align.tolerance
        limit = _USUAL_TOLERANCE * usual if tolerance is None else tolerance
        aligned[UNMATCHED + name] = (latest < 0) | (ticks - times[latest] > limit + slack)
        findings.unused_rows += len(times) - len(np.unique(latest[latest >= 0]))
        starts = times.searchsorted(ticks - slack)
        for key in keys:
            aligned[key] = _resampled(key, arrays[key], roles.role.get(key), latest.clip(0), starts)
    return aligned


def _episode_counts(arrays: Mapping[str, Array], roles: Roles) -> set[int]:
    """How many episodes a log may have, and so how many final values an array may add."""
    keys = [key for key in roles.keys_of(*END_FLAGS, "first", "last") if key in arrays]
    flags = [any_in_row(arrays[key][:] != (roles.role[key] == "not_done")) for key in keys]
    counts = {int(flag.sum()) for flag in flags}
    if ends := [flag for flag, key in zip(flags, keys, strict=True) if roles.role[key] != "first"]:
        counts.add(1 + len({row for flag in ends for row in np.flatnonzero(flag[:-1]).tolist()}))
    indexes = (arrays[key] for key in roles.keys_of("ends", "lengths") if key in arrays)
    ids = (arrays[key][:] for key in roles.keys_of("episode_id") if key in arrays)
    return {1, *counts, *map(len, indexes), *(len(np.unique(each)) for each in ids)}


def _clocks_for(key: str, rows: int, clocks: Mapping[str, Values]) -> list[str]:
    """The clocks that have a time for each of an array's rows, and are named most like it."""
    if key in clocks:
        return [key]
    words = {word.rstrip("s") for word in _WORDS.findall(key.lower())}

    def likeness(clock: str) -> tuple[int, int]:
        its = {word.rstrip("s") for word in _WORDS.findall(clock.lower()) if not is_clock(word)}
        return len(its & words), -len(its - words)

    fitting = [clock for clock, times in clocks.items() if len(times) == rows]
    best = max(map(likeness, fitting), default=None)
    return [clock for clock in fitting if likeness(clock) == best]


def _resampled(key: str, array: Array, role: str | None, latest: Ints, starts: Ints) -> Array:
    """An array's rows for each tick. `starts` has the first of its rows from each tick on."""
    if role == "reward":  # What a step earns is all that comes before the next.
        return np.stack([each.sum(0, array.dtype) for each in np.split(array[:], starts)[1:]])
    if role in (*SIGNALS, "episode_id"):
        values = array[:]
        if any_in_row(values[2:-1] != values[1:-2]).any():
            raise SourceError(
                f"'{key}' marks several episodes, and is not on the clock that the steps follow. "
                "Set align.clock in a recipe to the key of its time stamps."
            )
        rows = np.ones_like(latest)
        rows[0], rows[-1] = 0, -1
        return values[rows]
    return rows_at(array, latest)


def _with_lost_frames(log: FlatLog, cameras: list[str], roles: Roles) -> FlatLog:
    """Nothing tells which frames a short camera lacks, so all count as lost."""
    leads = (log.get(key) for key in roles.keys_of("action", "reward"))
    steps = next((len(each) for each in leads if isinstance(each, ARRAYS)), 0)
    lost: FlatLog = {}
    for key in cameras:
        frames = log[key]
        assert isinstance(frames, ARRAYS)
        # A few pictures, such as each episode's goal, are no record of the steps.
        is_of_steps = roles.role.get(key) == "observation" or 2 * len(frames) > steps
        if len(frames) < steps and is_of_steps and (camera := camera_of(frames)):
            lost[key] = lost_frames(camera, steps, f"{len(frames):,} frames for {steps:,} steps")
    return log | lost
