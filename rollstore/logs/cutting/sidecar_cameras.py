"""Giving each episode the frames of the videos and pictures beside its log."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rollstore.cameras.frames import FrameError
from rollstore.episode import Camera, Floats, Ints, camera_of
from rollstore.logs.arrays import Array, Joined, rows_at, window
from rollstore.logs.cameras import lost_frames
from rollstore.logs.cutting.camera_settings import is_raw_image
from rollstore.logs.cutting.episode_numbers import Episode, numbered
from rollstore.logs.cutting.spans import Cut
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import CAMERAS_ARE_OFF, matches_any
from rollstore.logs.sidecars import names
from rollstore.logs.sidecars.files import Recording, Sidecars
from rollstore.recipe import Recipe

_ROUNDING = 0.05  # Two times are the same if they differ by less than this share of a frame.
_SPARE_STEPS = 2  # A video that outlasts its episode by more may have begun before it.
_IN_ORDER = ("flat", "steps", "episodes", "groups")  # Their rows lie as a video would show them.
_UNKNOWN = Camera("uint8", (1, 1, 3))  # The type of a camera that has only lost frames.


class _Match(NamedTuple):
    """An episode's frames, or why it has none."""

    frames: Array | None = None  # One for each step, and perhaps a final one.
    problem: str = ""
    is_damaged: bool = False  # The files are this episode's, by their names, and fall short.
    has_unused: bool = False


def add_cameras(
    cuts: list[Cut], episodes: list[Episode], files: Sidecars, recipe: Recipe, findings: Findings
) -> list[Cut]:
    """The cuts with a field for each camera whose files fit. Any other gets a warning."""
    chosen = recipe.cameras.files
    arrays = [array for cut in cuts for array in cut.fields.values()]
    has_images = any(camera_of(array) or is_raw_image(array) for array in arrays)
    for name, recordings in names.by_camera(files.files, files.stem, chosen).items():
        key, paths = f"camera.{name}", [path for own in recordings.values() for _, path in own]
        if files.used.intersection(paths):
            continue
        is_preview = names.is_preview(paths[0], files.stem) or (
            has_images and name == names.UNNAMED
        )
        why = None
        if matches_any(key, recipe.fields.drop):
            findings.dropped[key] = "the recipe drops it"
        elif recipe.cameras.read is False:
            findings.left_out(key, CAMERAS_ARE_OFF)
        elif any(key in cut.fields for cut in cuts):
            why = "are named like a key of the log"
        elif name not in chosen and (chosen or is_preview):
            why = "are not among the recipe's cameras.files" if chosen else "look like a preview"
        else:
            matches = _Matcher(files, recipe, findings, name in chosen).all(recordings, episodes)
            fitting = sum(match.frames is not None for match in matches)
            damaged = len(matches) == 1 and matches[0].is_damaged
            if name in chosen or damaged or 2 * fitting >= len(matches):
                cuts = _with_field(cuts, key, episodes, matches, findings)
            else:
                why = f"do not fit its steps ({next(m.problem for m in matches if m.problem)})"
        if why:
            findings.left_out(
                key,
                f"its files, such as '{_general(paths[0], files.stem)}', {why}. In a recipe, "
                "cameras.files names a camera's files, and fields.drop ends this warning",
            )
    return cuts


def _general(path: str, stem: str) -> str:
    """A path that is the same for all logs, so that they share one warning."""
    return re.sub(rf"(^|/){re.escape(stem)}(?![^\W_])", r"\1{log}", path, count=1) if stem else path


class _Matcher:
    """Matches the recordings of one camera to episodes. `is_chosen` if the recipe names it."""

    def __init__(self, files: Sidecars, recipe: Recipe, findings: Findings, is_chosen: bool):
        self._files, self._findings, self._is_chosen = files, findings, is_chosen
        self._tolerance = recipe.align.tolerance
        self._steps_per_frame = recipe.cameras.steps_per_frame if is_chosen else 1

    def all(self, recordings: names.Recordings, episodes: list[Episode]) -> list[_Match]:
        if len(episodes) == len(recordings) == 1:
            [(number, own)] = recordings.items()
            return [self._one(own, episodes[0], episodes, is_numbered=number is not None)]
        if list(recordings) == [None]:
            return self._shared(recordings[None], episodes)
        numbers = numbered(episodes, recordings.keys() - {None})
        if numbers is None or None in recordings:
            return [_Match(problem="files whose numbers are not its episodes'")] * len(episodes)
        if recordings.keys() - set(numbers):
            self._findings.warn("Some camera files beside it are for no episode that it has.")
        return [
            self._one(recordings[number], episode, episodes, is_numbered=True)
            if number in recordings
            else _Match(problem=f"no files for its episode {number}")
            for number, episode in zip(numbers, episodes, strict=True)
        ]

    def _shared(self, own: list[tuple[float | None, str]], episodes: list[Episode]) -> list[_Match]:
        """One recording of a whole log: a frame for each row, and perhaps each episode's final."""
        findings, rows = self._findings, self._findings.rows["read"]
        try:
            frames = self._files.recording(own).frames
        except FrameError as error:
            return [_Match(problem=str(error))] * len(episodes)
        if self._steps_per_frame > 1:
            return [_Match(problem="one recording for several episodes")] * len(episodes)
        layout = findings.settings.get("read", {}).get("layout")
        in_order = layout in _IN_ORDER and "env_id" not in findings.settings.get("roles", {})
        if not in_order or len(frames) - rows not in (0, 1, episodes[0].total):
            return [_Match(problem=f"{len(frames):,} frames for {rows:,} rows")] * len(episodes)
        finals = int(len(frames) - rows == episodes[0].total)
        starts = [each.source_row + finals * each.position for each in episodes]
        return [
            _Match(window(frames, start, start + each.length + finals))
            for start, each in zip(starts, episodes, strict=True)
        ]

    def _one(
        self,
        own: list[tuple[float | None, str]],
        episode: Episode,
        episodes: list[Episode],
        is_numbered: bool,
    ) -> _Match:
        files, steps = self._files, episode.length
        has_its_name = names.without_stem(own[0][1], files.stem) != own[0][1]
        in_its_folder = names.is_episode_folder(files.folder.name)
        try:
            recording = files.recording(own)
        except FrameError as error:
            return _Match(problem=str(error), is_damaged=has_its_name or in_its_folder)
        count, rows = len(recording.frames), self._findings.rows["read"]
        if (held := self._steps_per_frame) > 1:
            latest = np.arange(steps) // held
            if count - latest[-1] not in (1, 2):
                return _Match(problem=f"{count:,} frames for {steps:,} steps, at {held} to each")
            return _Match(rows_at(recording.frames, latest), has_unused=count > latest[-1] + 1)
        if count - steps in (0, 1):
            return _Match(recording.frames)
        has_filler = len(episodes) == 1 and count - rows in (0, 1)  # As the log had.
        if has_filler and (shared := self._shared(own, episodes)[0]).frames is not None:
            return shared
        is_its = has_its_name or (in_its_folder and 2 * count >= steps)
        problem = f"{count:,} frames for {steps:,} steps"
        times = episode.times()
        if times is None or recording.times is None or count < 2:
            return _Match(problem=problem, is_damaged=is_its and count < steps)
        return self._by_time(recording, times, problem, is_its, is_numbered)

    def _by_time(
        self, recording: Recording, times: Floats, problem: str, is_its: bool, is_numbered: bool
    ) -> _Match:
        """For each step the latest frame, in a video that begins with the first step."""
        assert recording.times is not None
        shown, elapsed = recording.times - recording.times[0], times - times[0]
        interval, step = np.median(np.diff(shown)), np.median(np.diff(times))
        slack = _ROUNDING * interval
        self._findings.decided("align.tolerance", self._tolerance)
        latest = shown.searchsorted(elapsed + slack, "right") - 1
        ages, tolerance = elapsed - shown[latest], self._tolerance
        if tolerance is None:  # One dropped frame passes, but not a video that ends too soon.
            is_late = ages.max() > 2 * interval + slack or ages[-1] > interval - slack
        else:
            is_late = ages.max() > tolerance + slack
        if is_late:
            # A clock in other units makes any video seem far too short.
            is_short = len(shown) < len(times) or 2 * shown[-1] >= elapsed[-1]
            problem = f"{problem}, and for some none within align.tolerance of their time"
            return _Match(problem=problem, is_damaged=is_its and is_short)
        ends_with_it = shown[-1] < elapsed[-1] + _SPARE_STEPS * step
        declared = self._is_chosen or is_numbered or (is_its and abs(times[0]) < slack)
        if not (ends_with_it or declared):
            return _Match(problem=f"{problem}, and no sign of when they begin")
        return _Match(rows_at(recording.frames, latest), has_unused=len(set(latest)) < len(shown))


def _with_field(
    cuts: list[Cut], key: str, episodes: list[Episode], matches: list[_Match], findings: Findings
) -> list[Cut]:
    """The cuts with the camera. An episode without frames fails the `frames` check."""
    pairs = list(zip(episodes, matches, strict=True))
    found = [(each, match.frames) for each, match in pairs if match.frames is not None]
    cameras = [camera_of(frames) for _, frames in found]
    camera = max(dict.fromkeys(filter(None, cameras)), key=cameras.count, default=_UNKNOWN)
    has_final = [len(frames) > each.length for each, frames in found]
    finals = bool(found) and all(has_final)
    if any(match.has_unused for match in matches) or finals != any(has_final):
        findings.warn(f"Its camera '{key}' has frames that no step uses. They were left out.")
    own: list[dict[int, Array]] = [{} for _ in cuts]
    for each, match in pairs:
        frames, problem = match.frames, match.problem
        if frames is not None and camera_of(frames) != camera:
            frames, problem = None, f"frames of {camera_of(frames)} among those of {camera}"
        lost = lost_frames(camera, each.length + 1, problem)
        own[each.cut][each.place] = lost if frames is None else frames
    on_tape = partial(_on_tape, camera=camera)
    return [
        replace(
            cut,
            fields={**cut.fields, key: on_tape(cut, frames, 0)},
            following={**cut.following, key: on_tape(cut, frames, 1)} if finals else cut.following,
        )
        for cut, frames in zip(cuts, own, strict=True)
    ]


def _on_tape(cut: Cut, frames: Mapping[int, Array], shift: int, camera: Camera) -> Array:
    """The episodes' frames at their rows. The rows between episodes are never stored."""
    gaps: Ints = cut.starts - np.append(0, (cut.starts + cut.lengths)[:-1])
    pieces = []
    for i, (gap, length) in enumerate(zip(gaps.tolist(), cut.lengths.tolist(), strict=True)):
        pieces += [lost_frames(camera, gap, "no step"), window(frames[i], shift, shift + length)]
    return Joined(pieces)
