"""Turning images into thumbnails."""

import io
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from matplotlib.image import imsave

from rollstore.cameras.pictures import encode_jpeg
from rollstore.cameras.shapes import MOST_CHANNELS, channels_last
from rollstore.episode import Field, Values
from rollstore.reporting.charts import data_url
from rollstore.reporting.measures import drawable, finite

SIDE = 160  # The most pixels along a thumbnail's side.
_PNG_BYTES = 5000
_JPEG_QUALITY = 75
_LABEL_LIMIT = 16  # Bytes that are all below this are labels, which would look black.


def picture(step: Values, side: int = SIDE) -> tuple[Values, bool]:
    """One step of an image field as a small (H, W, 3) array, and whether it is one of a stack."""
    frames = step.reshape(-1, *step.shape[-3:])
    frame = np.atleast_3d(frames[-1])
    if not channels_last(frame.shape):
        frame = np.moveaxis(frame, 0, -1)
    if frame.shape[2] == 4 and _is_alpha(frame):
        frame = frame[..., :3]
    shown = 1 if frame.shape[2] % 3 or frame.shape[2] > MOST_CHANNELS else 3
    stride = -(-max(frame.shape[:2]) // side)
    small = drawable(frame[::stride, ::stride, -shown:])
    return np.broadcast_to(small, (*small.shape[:2], 3)), len(frames) > 1 or frame.shape[2] > shown


def thumbnails(
    pictures: Sequence[Values], field: Field, is_blank: bool = False
) -> tuple[list[str], bool]:
    """Encode pictures as data URLs, and say whether they were stretched from black to white."""
    values = finite(np.stack(pictures))
    low, high = (values.min(), values.max()) if len(values) else (0, 0)
    are_labels = 0 < high < _LABEL_LIMIT and not is_blank
    white = 255 if field.dtype == "uint8" and not are_labels else 1
    stretched = bool(low < 0 or high > white)
    black, span = (low, high - low or 1) if stretched else (0, white)
    levels = (np.nan_to_num((each - black) / span) * 255 for each in pictures)
    return list(_encode(each.round().astype(np.uint8) for each in levels)), stretched


def _is_alpha(frame: Values) -> bool:
    """Whether the fourth channel is fully opaque, and so not the newest of four stacked frames."""
    last = frame[..., 3]
    return bool(last.min() == last.max() == (255 if frame.dtype == np.uint8 else 1))


def _encode(pictures: Iterable[Values]) -> Iterator[str]:
    """As PNG, which is exact but slow, until one is too large. That and the rest become JPEG."""
    is_small = True
    for pixels in map(np.ascontiguousarray, pictures):
        if is_small:
            imsave(png := io.BytesIO(), pixels, format="png")
            is_small = png.tell() <= _PNG_BYTES
        if is_small:
            yield data_url("png", png.getvalue())
        else:
            yield data_url("jpeg", encode_jpeg(pixels, _JPEG_QUALITY))
