"""A LeRobot dataset's videos, as a camera with a frame for each row of a shard.

The files are found by their names, because the paths in `meta/info.json` are often wrong.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from rollstore.cameras.frames import FrameError, lost_frame
from rollstore.cameras.video import Video
from rollstore.episode import Camera, Floats, Values
from rollstore.logs.arrays import ARRAYS, Array, Joined
from rollstore.logs.cameras import camera_array
from rollstore.logs.holes import Warn
from rollstore.logs.tree import Opaque, Tree

# Below `videos/`. Versions 1 and 2 have a file for each episode, and 3 has several in a file.
_NAMES = [
    re.compile(r"(?:chunk-\d+/)?(?P<camera>[^/]+)[/_]episode_(?P<episode>\d+)\.\w+"),
    re.compile(r"(?P<camera>[^/]+)/chunk-(?P<chunk>\d+)/file-(?P<file>\d+)\.\w+"),
]
_ROUNDING = 0.25  # Two times are the same if they differ by less than this share of a frame.

Files = dict[tuple[int, ...], Path]  # By the episode's number, or by those of the chunk and file.


def video_files(folder: Path) -> dict[str, Files]:
    found: dict[str, Files] = defaultdict(dict)
    for path in sorted(folder.glob("videos/**/[!.]*")):
        name = path.relative_to(folder / "videos").as_posix()
        if match := next(filter(None, (pattern.fullmatch(name) for pattern in _NAMES)), None):
            found[match["camera"]][tuple(map(int, match.groups()[1:]))] = path
    return found


class Videos:
    """The files of one camera. `listed` has each episode's row of `meta/episodes`, if any."""

    def __init__(
        self, name: str, files: Files, listed: Mapping[int, Mapping[str, Any]], warn: Warn
    ) -> None:
        self._name, self._files, self._listed, self._warn = name, files, listed, warn
        self._open = lru_cache(1)(lambda path: Video(partial(path.open, "rb")))
        self._camera: Camera | None = None
        for path in files.values():
            with suppress(FrameError):
                self._camera = self._open(path).camera
                break

    def of_shard(self, shard: dict[str, Tree]) -> Array | Opaque:
        numbers, stamps = shard.get("episode_index"), shard.get("timestamp")
        if self._camera is None:
            return Opaque("videos of which none can be read")
        if not isinstance(numbers, ARRAYS) or not len(numbers):
            return Opaque("videos, and no episode_index says which rows they belong to")
        numbers = numbers[:].ravel()
        times = stamps[:].ravel() if isinstance(stamps, ARRAYS) else np.full(len(numbers), np.nan)
        edges = np.flatnonzero(np.diff(numbers)) + 1
        episodes = zip(numbers[np.append(0, edges)].tolist(), np.split(times, edges), strict=True)
        return Joined(
            [
                camera_array(self._camera, len(own), partial(self._frames, number, own))
                for number, own in episodes
            ]
        )

    def _frames(self, episode: int, times: Floats, start: int, stop: int) -> Values:
        """Some of an episode's frames: by time, or failing that by index if the counts agree."""
        path, begins, ends = self._place(episode)
        video = self._open(path)
        if video.camera != self._camera:
            raise FrameError(f"a video of {video.camera} among those of {self._camera}")
        slack = _ROUNDING * float(np.median(np.diff(video.times))) if len(video) > 1 else 0.0
        # Episodes are placed from 0 on, and a video that outlasts them all may not start there.
        outlasts = video.times[-1] >= self._last_ends.get(path, np.inf) - slack
        clock = video.times - video.times[0] if outlasts else video.times
        low, high = clock.searchsorted([begins - slack, ends - slack])
        shown, frames = clock[low:high] - max(begins, 0), video.frames()[low:high]
        if len(frames) > len(times):
            self._warn(
                f"Its camera '{self._name}' has frames that no step uses. They were left out."
            )
        too_few = f"{len(frames):,} frames for {len(times):,} steps, and none"
        if not len(frames):
            raise FrameError(too_few)
        latest = (shown.searchsorted(times + slack, "right") - 1).clip(0)
        on_time = abs(shown[latest] - times) <= slack
        # A spare frame is the final one, unless the times show that another row was taken out.
        has_own_frames = on_time.all() and (np.diff(latest) > 0).all()
        if len(frames) - len(times) in (0, 1) and not has_own_frames:
            return frames[start:stop]
        matched: Values = frames[latest[start:stop]]
        matched[~on_time[start:stop]] = lost_frame(video.camera, too_few)
        return matched

    @cached_property
    def _last_ends(self) -> dict[Path, float]:
        """For each file, the time at which its last episode ends."""
        found: dict[Path, float] = {}
        for episode in self._listed:
            with suppress(FrameError):
                path, _, ends = self._place(episode)
                found[path] = max(ends, found.get(path, ends))
        return found

    def _place(self, episode: int) -> tuple[Path, float, float]:
        """An episode's file, and the times at which it begins and ends there."""
        if (episode,) in self._files:
            return self._files[episode,], -np.inf, np.inf
        row: Any = self._listed.get(episode, {})
        keys = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
        chunk, file, begins, ends = (row.get(f"videos/{self._name}/{key}") for key in keys)
        if (chunk, file) not in self._files or begins is None or ends is None:
            raise FrameError(f"no video of its episode {episode}")
        return self._files[chunk, file], begins, ends
