"""Dividing a video into clips, without decoding it."""

import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import IO, Any, ClassVar

import numpy as np

from rollstore.cameras.frames import (
    MOST_PIXELS,
    Clip,
    Frame,
    FrameError,
    as_array,
    camera_for,
    lost_frame,
)
from rollstore.cameras.packets import Packets
from rollstore.episode import Floats, Values

HEAD_BYTES = 12  # As many as `video_format` looks at.
_SPOOL_BYTES = 4 << 20  # The clips of a larger video wait in a temporary file.
_VIDEOS_KEPT = 16  # Episodes that share a file divide it only once, for each of a few cameras.


def video_format(head: bytes) -> str | None:
    """FFmpeg's name for a file's format. It may not guess, as some formats open other files."""
    if head[4:8] == b"ftyp":
        return "mov"
    if head.startswith(b"\x1a\x45\xdf\xa3"):
        return "matroska"
    return "avi" if head.startswith(b"RIFF") and head[8:12] == b"AVI " else None


class Video:
    """The first video stream of a file. Its frames are numbered in the order of showing."""

    _divided: ClassVar[deque["weakref.ref[Video]"]] = deque()

    def __init__(self, open_file: Callable[[], IO[bytes]]) -> None:
        self._open_file = open_file
        self._frames: Values | None = None
        with self._demuxed() as (stream, packets):
            context = stream.codec_context
            if context is None or context.format is None:
                raise FrameError("a video that cannot be decoded")
            parts = context.format.components
            deep = len(parts) == 1 and parts[0].bits > 8  # Colour of 10 bits is served in 8.
            self.camera = camera_for(context.height, context.width, 1, 16 if deep else 8)
            setup = bytes(context.extradata or b"").hex()
            self._header = context.codec.canonical_name, context.width, context.height, setup
            listed = [(each.pts, each.is_keyframe, not each.is_discard) for each in packets]
            if context.has_b_frames and stream.container.format.name == "avi":
                raise FrameError("an AVI file with B-frames, whose order it does not record")
            tick = float(stream.time_base)
        if not listed or any(stamp is None for stamp, _, _ in listed):
            raise FrameError("a video with no frames, or without their times")
        self._stamps, self._is_key, is_shown = map(np.array, zip(*listed, strict=True))
        order = np.argsort(self._stamps, kind="stable")
        self._shown = order[is_shown[order]]  # An edit list can hide the first few packets.
        self.times: Floats = self._stamps[self._shown] * tick
        """When each frame is shown, in seconds."""

    def __len__(self) -> int:
        return len(self.times)

    def frames(self) -> Values:
        """They are kept for the next call, but only for a few videos at a time."""
        if (frames := self._frames) is None:
            frames = self._frames = self._divide()
            self._divided.append(weakref.ref(self))
            if len(self._divided) > _VIDEOS_KEPT and (oldest := self._divided.popleft()()):
                oldest._frames = None
        return frames

    def _divide(self) -> Values:
        clips, spool = deque(self._clips()), _Spool()
        is_open = any(one[-1] >= other[0] for one, other in pairwise(clips))
        frames: dict[int, Frame] = {}
        held: dict[int, bytes] = {}
        with self._demuxed() as (_, packets):
            for number, packet in enumerate(packets):
                held[number] = bytes(packet)
                while clips and clips[0][-1] <= number:
                    own = clips.popleft()
                    data = Packets(*self._header, is_open, [held[each] for each in own]).to_bytes()
                    clip = Clip(self.camera, spool.add(data))
                    frames |= {each: Frame(clip, place) for place, each in enumerate(own)}
                    held = {n: data for n, data in held.items() if clips and n >= clips[0][0]}
        if clips:
            raise FrameError("a video that changed while it was being read")
        lost = lost_frame(self.camera, "a frame that needs others from before the video's start")
        return as_array((frames.get(each, lost) for each in self._shown.tolist()), self.camera)

    def _clips(self) -> Iterator[list[int]]:
        """The packets of each clip: from one key frame up to the next.

        In an open group of pictures, some frames come after a key frame but are shown before it,
        and need the frames on both sides. They join the earlier clip, with a copy of that frame.
        """
        # Packets before the first key frame are in no clip. MPEG-4 would paint them over grey.
        keys = [*(np.flatnonzero(self._is_key).tolist() or [0]), len(self._stamps)]
        groups = [np.arange(start, stop) for start, stop in pairwise(keys)]
        leading = [self._stamps[group] < self._stamps[group[0]] for group in groups]
        for i, group in enumerate(groups):
            own = group[~leading[i]].tolist()
            if i + 1 < len(groups) and leading[i + 1].any():
                own += groups[i + 1][: np.flatnonzero(leading[i + 1])[-1] + 1].tolist()
            yield own

    @contextmanager
    def _demuxed(self) -> Iterator[tuple[Any, Iterator[Any]]]:
        import av

        with self._open_file() as file:
            if (name := video_format(file.read(HEAD_BYTES))) is None:
                raise FrameError("a file that is no MP4, Matroska or AVI video")
            file.seek(0)
            try:
                options = {"max_pixels": str(MOST_PIXELS)}
                with av.open(file, "r", name, options, metadata_errors="ignore") as container:
                    if not container.streams.video:
                        raise FrameError("a file with no video stream")
                    stream = container.streams.video[0]
                    yield stream, (packet for packet in container.demux(stream) if packet.size)
            except av.FFmpegError as error:
                raise FrameError(f"a truncated or corrupt video ({error.strerror})") from None


class _Spool:
    """Holds a video's clips for as long as any of its frames is in use."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, data: bytes) -> Callable[[], bytes]:
        start = self._file.tell()
        return partial(self._read, start, self._file.write(data))

    def _read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)
