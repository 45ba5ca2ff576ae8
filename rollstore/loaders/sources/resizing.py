"""A loader's `resize`: the size at which each of a store's images is served."""

from collections.abc import Mapping, Sequence

from rollstore.arguments import whole_number
from rollstore.cameras.decoding import can_resize
from rollstore.cameras.frames import MOST_PIXELS
from rollstore.episode import NEXT, Size, most_specific, under
from rollstore.errors import UsageError, listing, suggestion
from rollstore.storage.selection import Selection

Resize = Mapping[str, Sequence[int]] | None
_EXAMPLE = 'as in resize={"observation.images": (224, 224)}'


def resized(selections: Sequence[Selection], resize: Resize) -> list[Selection]:
    """The selections, with the images in each group at its size. Other fields there are left."""
    if resize is None:
        return list(selections)
    if not isinstance(resize, Mapping):
        raise UsageError(f"resize must be a dict by field or group, {_EXAMPLE}.")
    sizes = {str(group): _size(group, size) for group, size in resize.items()}
    images = [_images(selection) for selection in selections]
    known = sorted({name for names in images for name in names})
    for group in sizes:
        if not any(under(name, group) for name in known):
            raise UsageError(
                f"resize names {group!r}, which is no image of a store.{suggestion(group, known)} "
                f"The images, of shape (height, width, channels), are {listing(known) or 'none'}."
            )

    def own(names: set[str]) -> dict[str, Size]:
        groups = {
            n: most_specific(n, sizes) or most_specific(n.removeprefix(NEXT), sizes) for n in names
        }
        return {name: sizes[group] for name, group in groups.items() if group is not None}

    return [each.resized(own(names)) for each, names in zip(selections, images, strict=True)]


def _images(selection: Selection) -> set[str]:
    signatures = selection.signatures
    return {name for each in signatures for name, field in each.fields.items() if can_resize(field)}


def _size(group: str, size: object) -> Size:
    if not isinstance(size, Sequence) or len(size) != 2:
        raise UsageError(f"The size of {group!r} must be a height and a width, {_EXAMPLE}.")
    height, width = (whole_number(f"Each side of {group!r}", side, 1) for side in size)
    if height * width > MOST_PIXELS:
        raise UsageError(f"The size of {group!r} is over the limit of {MOST_PIXELS:,} pixels.")
    return height, width
