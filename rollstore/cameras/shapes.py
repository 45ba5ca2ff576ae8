"""Telling images from other fields by their shape."""

from rollstore.episode import Field, Kind

MOST_CHANNELS = 16  # A longer axis is not taken for channels.
_MOST_ASPECT = 4  # A longer and thinner array is not taken for an image.


def is_image(field: Field) -> bool:
    if field.kind is Kind.FRAMES:
        return True
    if field.numpy_dtype.kind not in "biuf" or not 2 <= len(field.shape) <= 5:
        return False
    shape = field.shape[-3:]
    if len(shape) == 3:
        shape = shape[:2] if channels_last(shape) else shape[1:]
    return min(shape) >= _least_side(field) and max(shape) <= _MOST_ASPECT * min(shape)


def channels_last(shape: tuple[int, ...]) -> bool:
    return shape[2] <= MOST_CHANNELS and (shape[2] < shape[0] or shape[0] == shape[1])


def _least_side(field: Field) -> int:
    """The shortest side, in pixels, with which a field is still taken for an image."""
    if field.dtype == "uint8":
        return 7
    if len(field.shape) == 2:  # A small matrix of floats more likely has a row for each agent.
        return 32
    return 16
