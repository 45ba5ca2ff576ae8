"""JPEG and PNG files, each of which is a clip of one frame."""

import struct
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rollstore.cameras.frames import Clip, Frame, FrameError, as_array, camera_for, lost_frame
from rollstore.episode import Camera, Values

JPEG = b"\xff\xd8\xff"  # The marker that follows differs from writer to writer.
PNG = b"\x89PNG\r\n\x1a\n"
_PNG_HEADER = struct.Struct(">16xIIBB")  # Width, height, bits and colour type.
_PNG_HAS_COLOUR = 2
PICTURES_TRIED = 8  # For a camera's type. Its first pictures may be broken, or of another size.


def is_picture(data: bytes) -> bool:
    return data.startswith((JPEG, PNG))


def picture_camera(data: bytes) -> Camera:
    """The type of a picture, from its header alone."""
    import simplejpeg

    try:
        if data.startswith(PNG):
            width, height, bits, colour = _PNG_HEADER.unpack_from(data)
            return camera_for(height, width, 3 if colour & _PNG_HAS_COLOUR else 1, bits)
        return camera_for(*simplejpeg.decode_jpeg_header(data, strict=False)[:2])
    except FrameError:
        raise
    except (ValueError, KeyError, struct.error):
        raise FrameError("bytes that are no JPEG or PNG file") from None


def usual_camera(files: Iterable[Any], read: Callable[[Any], bytes] = bytes) -> Camera:
    """The commonest type among the first few files that can be read and have one."""
    found: Counter[Camera] = Counter()
    problem = FrameError("no picture")
    for file in files:
        try:
            found[picture_camera(read(file))] += 1
        except FrameError as error:
            problem = error
        if found.total() == PICTURES_TRIED:
            break
    if not found:
        raise problem
    return found.most_common(1)[0][0]


def picture_frames(files: Iterable[bytes], camera: Camera) -> Values:
    """A frame for each file. Both formats end in a byte that is not 0, so zeros are padding."""
    return as_array((_frame(file.rstrip(b"\0"), camera) for file in files), camera)


def _frame(data: bytes, camera: Camera) -> Frame:
    try:
        own = picture_camera(data)
    except FrameError as error:
        return lost_frame(camera, str(error))
    if own != camera:
        return lost_frame(camera, f"a picture of {own} among those of {camera}")
    return Frame(Clip(camera, lambda: data))


def encode_jpeg(pixels: Values, quality: int) -> bytes:
    """One RGB picture. Colour is kept at half the resolution, as in nearly all video."""
    import simplejpeg

    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, "RGB", "420"))


def decode_jpeg(data: bytes | Values, out: Values | None = None) -> Values:
    import simplejpeg

    return np.asarray(simplejpeg.decode_jpeg(data, "RGB", buffer=out))
