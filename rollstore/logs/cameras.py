"""Recognising the values of a log that are pictures or videos, and making cameras of them."""

import io
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np

from rollstore.cameras.decoding import padded_packet
from rollstore.cameras.frames import FrameError, frames_dtype, lost_frame
from rollstore.cameras.pictures import (
    PICTURES_TRIED,
    is_picture,
    picture_camera,
    picture_frames,
    usual_camera,
)
from rollstore.cameras.video import HEAD_BYTES, Video, video_format
from rollstore.episode import Camera, Values, camera_of
from rollstore.logs.arrays import ARRAYS, Array, Computed
from rollstore.logs.tree import Opaque

_SMALLEST_PICTURE = 60  # In bytes. A narrower row holds numbers, however it begins.


def as_camera(value: Array | Sequence[Any] | bytes, bgr: bool = False) -> Array | Opaque | None:
    """The frames of a video file's bytes, or of rows that are picture files. None for all else.

    Only a few rows are read. `bgr` says that the writer swapped red and blue.
    """
    if isinstance(value, bytes) or (
        isinstance(value, ARRAYS) and _is_bytes(value) and value.ndim == 1
    ):
        if video_format(_as_bytes(value[:HEAD_BYTES])) is None:
            return None
        return video_camera(lambda: io.BytesIO(_as_bytes(value[:])))
    if isinstance(value, ARRAYS) and not _may_hold_files(value):
        return None
    if not len(value) or not _is_file(value[:1][0]):
        return None
    rows = _first_filled(value)
    if not (files := [row for row in rows if is_picture(row)]):
        return None
    try:
        return picture_rows(value, usual_camera(files).in_order(bgr))
    except FrameError as error:
        return Opaque(str(error)) if len(files) == len(rows) else None


def picture_rows(files: Array | Sequence[Any], camera: Camera) -> Array:
    """The frames of rows that each hold a picture file."""

    def frames(start: int, stop: int) -> Values:
        return picture_frames(map(_as_bytes, files[start:stop]), camera)

    return camera_array(camera, len(files), frames)


def rgba_pixels(file: bytes, size: tuple[int, ...]) -> Values:
    """All four channels of a PNG file of this height and width. A camera would keep only three."""
    import av

    if picture_camera(file).shape[:2] != size:
        raise FrameError("pictures of different sizes")
    try:
        frames = av.CodecContext.create("png", "r").decode(padded_packet(file))
    except av.FFmpegError:
        frames = []
    if [frame.format.name for frame in frames] != ["rgba"]:
        raise FrameError("a picture that is no PNG file of four channels")
    return frames[0].to_ndarray()


def video_camera(open_file: Callable[[], IO[bytes]]) -> Array | Opaque:
    """All the frames of a video."""
    try:
        video = Video(open_file)
    except FrameError as error:
        return Opaque(str(error))
    return camera_array(video.camera, len(video), lambda start, stop: video.frames()[start:stop])


def camera_array(camera: Camera, rows: int, frames: Callable[[int, int], Values]) -> Array:
    """A camera whose frames a function supplies. If that fails, the frames count as lost."""

    def read(start: int, stop: int) -> Values:
        try:
            return frames(start, stop)
        except FrameError as error:
            return np.full(stop - start, lost_frame(camera, str(error)), frames_dtype(camera))

    return Computed((rows,), frames_dtype(camera), read)


def lost_frames(camera: Camera, rows: int, found: str) -> Array:
    """Stands in for frames that the log lacks."""
    frame, dtype = lost_frame(camera, found), frames_dtype(camera)
    return Computed((rows,), dtype, lambda start, stop: np.full(stop - start, frame, dtype))


def _first_filled(value: Array | Sequence[Any]) -> list[bytes]:
    """A few rows from near the start. A camera that is slow to start leaves blank ones first."""
    start = 0
    while start < len(value):
        rows = list(map(_as_bytes, value[start : start + PICTURES_TRIED]))
        if any(row.strip(b"\0") for row in rows):
            return rows
        start = max(2 * start, PICTURES_TRIED)
    return []


def _may_hold_files(array: Array) -> bool:
    if array.dtype.kind in "OSV":
        return array.ndim == 1 and not array.dtype.names and camera_of(array) is None
    return _is_bytes(array) and array.shape[2:] in ((), (1,)) and array.shape[1] > _SMALLEST_PICTURE


def _is_bytes(array: Any) -> bool:
    return bool(array.dtype == np.uint8 and array.ndim)


def _is_file(row: Any) -> bool:
    """Whether a row could be a file. OpenCV gives one as a column of bytes."""
    if isinstance(row, np.ndarray):
        return _is_bytes(row) and row.shape[1:] in ((), (1,))
    return isinstance(row, bytes | bytearray | np.void)


def _as_bytes(row: Any) -> bytes:
    return bytes(row) if _is_file(row) else b""
