"""Telling images from other fields by their shape, and turning them into thumbnails."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.image import imsave

from rollstore.episode import Field, Values
from rollstore.reporting.charts import data_url
from rollstore.reporting.measures import drawable, finite

_SIDE = 128
_PNG_BYTES = 10_000
_CHANNELS = 16


def is_image(field: Field) -> bool:
    if field.numpy_dtype.kind not in "biuf" or not 2 <= len(field.shape) <= 5:
        return False
    shape = field.shape[-3:]
    if len(shape) == 3:
        shape = shape[:2] if _channels_last(shape) else shape[1:]
    # A small matrix of floats is more likely to have a row for each agent.
    least = 7 if field.dtype == "uint8" else 32 if len(field.shape) == 2 else 16
    return min(shape) >= least and max(shape) <= 4 * min(shape)


def picture(step: Values) -> tuple[Values, bool]:
    """One step of an image field as a small (H, W, 3) array, and whether it is one of a stack."""
    frames = step.reshape(-1, *step.shape[-3:])
    frame = np.atleast_3d(frames[-1])
    if not _channels_last(frame.shape):
        frame = np.moveaxis(frame, 0, -1)
    if frame.shape[2] == 4 and _is_alpha(frame):
        frame = frame[..., :3]
    shown = 1 if frame.shape[2] % 3 or frame.shape[2] > _CHANNELS else 3
    stride = -(-max(frame.shape[:2]) // _SIDE)
    small = drawable(frame[::stride, ::stride, -shown:])
    return np.broadcast_to(small, (*small.shape[:2], 3)), len(frames) > 1 or frame.shape[2] > shown


def thumbnails(pictures: Sequence[Values], field: Field) -> tuple[list[str], bool]:
    """Their URLs, and whether their values had to be stretched to run from black to white."""
    values = finite(np.stack(pictures))
    low, high = (values.min(), values.max()) if len(values) else (0, 0)
    # Bytes that are all small are labels, which would look black.
    white = 255 if field.dtype == "uint8" and not 0 < high < 16 else 1
    stretched = bool(low < 0 or high > white)
    black, span = (low, high - low or 1) if stretched else (0, white)
    levels = (np.nan_to_num((each - black) / span) * 255 for each in pictures)
    return [_encode(each.round().astype(np.uint8)) for each in levels], stretched


def _channels_last(shape: tuple[int, ...]) -> bool:
    return shape[2] <= _CHANNELS and (shape[2] < shape[0] or shape[0] == shape[1])


def _is_alpha(frame: Values) -> bool:
    """The newest of four stacked frames is flat only if it is blank."""
    last = frame[..., 3]
    return bool(last.min() == last.max() == (255 if frame.dtype == np.uint8 else 1))


def _encode(pixels: Values) -> str:
    imsave(png := io.BytesIO(), pixels, format="png")
    if png.tell() <= _PNG_BYTES:
        return data_url("png", png.getvalue())
    imsave(jpeg := io.BytesIO(), pixels, format="jpeg", pil_kwargs={"quality": 80})
    return data_url("jpeg", jpeg.getvalue())
