"""What the cache keeps of a field: its values, or for images a JPEG file of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rollstore.cameras.decoding import pixel_blocks
from rollstore.cameras.pictures import encode_jpeg
from rollstore.episode import Field, Size, Values
from rollstore.parallel import in_shares
from rollstore.progress import meter
from rollstore.storage.parts.stored_array import StoredArray

JPEG_QUALITY = 90
_JPEG_RATIO = 6  # A cautious guess at how much smaller they are, for making room beforehand.


@dataclass(frozen=True)
class Decoded:
    """Rows of `field`, which for an image may have another `size` than it is stored at."""

    field: Field
    size: Size | None

    @property
    def name(self) -> str:
        return str(self.field)

    @property
    def row(self) -> Field:
        """The type of a row of the cache's file."""
        return self.field

    def bytes_for(self, steps: int) -> int:
        return steps * self.field.row_bytes

    def rows_of(self, array: StoredArray) -> Iterator[Values]:
        for stored in array.scan():
            for block in pixel_blocks(stored, self.size):
                yield block
                meter().advance(self.bytes_for(len(block)))


class Jpegs(Decoded):
    """Bytes: a part's JPEG files end to end, and then the size of each as an int64."""

    @property
    def name(self) -> str:
        return f"{self.field} as JPEG {JPEG_QUALITY}"

    @property
    def row(self) -> Field:
        return Field("uint8", ())

    def bytes_for(self, steps: int) -> int:
        return steps * self.field.row_bytes // _JPEG_RATIO

    def rows_of(self, array: StoredArray) -> Iterator[Values]:
        sizes: list[int] = []
        for block in super().rows_of(array):
            for files in in_shares(partial(_encode, block), range(len(block)), block.nbytes):
                sizes += map(len, files)
                yield np.frombuffer(b"".join(files), np.uint8)
        yield np.array(sizes, "<i8").view(np.uint8)


def _encode(images: Values, rows: Sequence[int]) -> list[bytes]:
    return [encode_jpeg(images[row], JPEG_QUALITY) for row in rows]
