"""Clips, which are the source's own bytes, and the frames that point into them."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from rollstore.cameras import packets
from rollstore.episode import Camera, Values

MOST_PIXELS = 8192 * 8192  # In a frame. A header that claims more is never decoded.


class FrameError(ValueError):
    """A frame is missing or cannot be decoded. The message follows "found"."""


class Clip:
    """Bytes that decode on their own: a JPEG or PNG file, or a video's packets from a key frame on.

    `load` fetches them each time, so that holding the frames of a long video costs little memory.
    """

    def __init__(self, camera: Camera, load: Callable[[], bytes]) -> None:
        self.camera, self.load = camera, load

    @cached_property
    def digest(self) -> bytes:
        return xxhash.xxh3_128_digest(self.load())

    @cached_property
    def frame_digests(self) -> list[bytes]:
        """Later packets have no part in a frame's digest, so it stays as a video grows."""
        data = self.load()
        if data.startswith(packets.START):
            return list(packets.Packets.parse(data).digests())
        return [xxhash.xxh3_128_digest(data)]


class Frame:
    """The picture that one packet of a clip gives. Frames are equal if their bytes are."""

    __slots__ = ("clip", "packet")

    def __init__(self, clip: Clip, packet: int = 0) -> None:
        self.clip, self.packet = clip, packet

    @property
    def camera(self) -> Camera:
        return self.clip.camera

    def encode(self) -> bytes:
        """What stands for the frame in an episode's digest, as UTF-8 does for text."""
        digests = self.clip.frame_digests
        return digests[self.packet] if self.packet < len(digests) else b""  # Only after damage.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frame) and self.encode() == other.encode()

    def __hash__(self) -> int:
        return hash(self.encode())


class _Lost(Clip):
    def __init__(self, camera: Camera, found: str) -> None:
        def load() -> bytes:
            raise FrameError(found)

        super().__init__(camera, load)
        self.frame_digests = [np.random.default_rng().bytes(16)]  # It equals no other frame.


def lost_frame(camera: Camera, found: str) -> Frame:
    """Stands in for a frame that the log lacks. The `frames` check sets its episode aside."""
    return Frame(_Lost(camera, found))


def frames_dtype(camera: Camera) -> np.dtype[Any]:
    """The dtype of an array of frames. It tells the camera, so no row has to be read for that."""
    return np.dtype(object, metadata={"camera": camera})


def as_array(frames: Iterable[Frame], camera: Camera) -> Values:
    listed = list(frames)
    array = np.empty(len(listed), frames_dtype(camera))
    array[:] = listed
    return array


def camera_for(height: int, width: int, channels: int = 3, bits: int = 8) -> Camera:
    """The type of frames of this size. Only with 16 bits does a single channel stay single."""
    if not 0 < height * width <= MOST_PIXELS:
        raise FrameError(f"frames of {width} x {height} pixels, and the limit is {MOST_PIXELS:,}")
    if bits > 8:
        return Camera("uint16", (height, width, 1 if channels == 1 else 3))
    return Camera("uint8", (height, width, 3))
