"""Reading the episodes at many places, a bounded block at a time."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rollstore.episode import Episodes, step_bytes
from rollstore.storage.parts.part import Part, Place

BLOCK_BYTES = 16 << 20


def episode_blocks(
    part_of: Callable[[str], Part], places: Sequence[Place]
) -> Iterator[tuple[slice, Episodes]]:
    """The episodes in the order given. Those that follow each other in a part are read together."""
    start = 0
    while start < len(places):
        first, stop = places[start], start + 1
        part = part_of(first.part)
        most_rows = BLOCK_BYTES // step_bytes(part.info.signature.fields)
        while stop < len(places):
            place = places[stop]
            follows = place.part == first.part and place.position == first.position + stop - start
            if not follows or place.offset + place.length - first.offset > most_rows:
                break
            stop += 1
        lengths = np.array([place.length for place in places[start:stop]])
        yield slice(start, stop), part.episodes(first.position, first.offset, lengths)
        start = stop
