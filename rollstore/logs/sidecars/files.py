"""Opening the files beside a log, and those that its rows name, but none outside its folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import IO, NamedTuple, cast

from rollstore.cameras.frames import Frame, FrameError, as_array, lost_frame
from rollstore.cameras.pictures import picture_frames, usual_camera
from rollstore.cameras.video import Video
from rollstore.episode import Camera, Floats, Values
from rollstore.logs.arrays import Array
from rollstore.logs.cameras import camera_array
from rollstore.logs.holes import Warn
from rollstore.logs.sidecars.names import PICTURES, is_camera_folder

_MISSING = "a picture whose file is missing, or lies outside the folder that was given"


class Recording(NamedTuple):
    """The frames of one video or one run of pictures. Only a video has their times."""

    frames: Array
    times: Floats | None = None


@dataclass
class Sidecars:
    """The files of one log. Nothing is opened that lies outside both `folder` and `given`."""

    folder: Path
    given: Path
    stem: str = ""
    files: Sequence[str] = ()  # Below `folder`.
    used: set[str] = field(default_factory=set)  # Those that have become a part of the log.
    _cameras: dict[str, Camera] = field(default_factory=dict)  # Of the keys that name pictures.

    def open(self, name: str | Path) -> IO[bytes]:
        if not self._has(self.folder / name):
            raise FrameError("a file that is missing, or lies outside the folder that was given")
        try:
            return (self.folder / name).open("rb")
        except PermissionError:
            raise FrameError("a file that may not be read") from None

    def recording(self, files: list[tuple[float | None, str]]) -> Recording:
        """One video, or pictures in the order of their numbers."""
        numbered = {number: name for number, name in files if number is not None}
        if len(files) == 1 and not numbered:
            video = Video(partial(self.open, files[0][1]))
            frames = camera_array(video.camera, len(video), lambda a, b: video.frames()[a:b])
            return Recording(frames, video.times)
        if len(numbered) < len(files):
            raise FrameError("several files for the same frames")
        numbers = sorted(numbered)
        first, last = int(numbers[0]), int(numbers[-1])
        if last - first < 2 * len(files) and all(number.is_integer() for number in numbers):
            numbers = list(range(first, last + 1))  # They count frames, so a gap is a missing one.
        paths = [self.folder / numbered[n] if n in numbered else None for n in numbers]
        return Recording(self._pictures(paths, usual_camera(paths, self._read)))

    def named_by(self, key: str, rows: Array, warn: Warn, read: bool) -> Array | None:
        """The pictures that rows of text name. None if they name none, or too few are there."""
        if not (len(rows) and str(rows[:1][0]).lower().endswith(PICTURES)):
            return None
        paths = list(map(self._find, rows[:]))
        found = [os.path.relpath(path, self.folder) for path in paths if path is not None]
        self.used.update(found)
        try:
            if not read:
                raise FrameError("that the store takes no cameras until cameras.read = true")
            if key not in self._cameras and 2 * len(found) < len(paths):
                raise FrameError("most of them missing, or outside the folder that was given")
            camera = self._cameras[key] = self._cameras.get(key) or usual_camera(paths, self._read)
        except FrameError as error:
            warn(f"'{key}' names pictures, and stays text. Reading them found {error}.")
            return None
        if not self._listed.issuperset(found):
            warn(
                f"The pictures that '{key}' names do not lie where a log's own files do, so a "
                "later change in them is only noticed by --reread."
            )
        return self._pictures(paths, camera)

    @cached_property
    def _listed(self) -> frozenset[str]:
        return frozenset(self.files)

    @cached_property
    def _bounds(self) -> tuple[str, ...]:
        return tuple(os.path.join(os.path.realpath(each), "") for each in (self.folder, self.given))

    @cached_property
    def _picture_folders(self) -> list[Path]:
        return [path for path in self.folder.iterdir() if is_camera_folder(path.name)]

    def _find(self, name: object) -> Path | None:
        """The file that a row names, from the log's folder or from the one that was given.

        Failing those, it may lie in just one of the log's folders of pictures, such as `images`.
        """
        path = str(name).replace("\\", "/")
        if found := next(filter(self._has, (self.folder / path, self.given / path)), None):
            return found
        inner = list(filter(self._has, (folder / path for folder in self._picture_folders)))
        return inner[0] if len(inner) == 1 else None

    def _has(self, path: Path) -> bool:
        if "\0" in str(path):
            return False
        real = os.path.realpath(path)
        return real.startswith(self._bounds) and os.path.isfile(real)

    def _read(self, path: Path | None) -> bytes:
        if path is None:
            raise FrameError(_MISSING)
        with self.open(path.absolute()) as file:
            return file.read()

    def _pictures(self, paths: Sequence[Path | None], camera: Camera) -> Array:
        def frame(path: Path | None) -> Frame:
            try:
                return cast(Frame, picture_frames([self._read(path)], camera)[0])
            except FrameError as error:
                return lost_frame(camera, str(error))

        def frames(start: int, stop: int) -> Values:
            return as_array(map(frame, paths[start:stop]), camera)

        return camera_array(camera, len(paths), frames)
