"""Reading the episodes at many places, a bounded block at a time."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rollstore.episode import Episodes, Ints, step_bytes
from rollstore.storage.parts.part import Part, Place

BLOCK_BYTES = 16 << 20


def episode_blocks(
    part_of: Callable[[str], Part], places: Sequence[Place]
) -> Iterator[tuple[slice, Episodes]]:
    """The episodes in the order given. Those that follow each other in a part are read together."""
    for which, part, lengths in _runs(part_of, places):
        first = places[which.start]
        yield which, part.episodes(first.position, first.offset, lengths)


def layered_blocks(
    part_of: Callable[[str], Part], places: Sequence[Place]
) -> Iterator[tuple[slice, Episodes, dict[int, Episodes]]]:
    """The same blocks, as their logged values and what each derivation gave, by its number.

    That is what `EpisodeWriter.append` takes to make a copy.
    """
    for which, part, lengths in _runs(part_of, places):
        first = places[which.start]
        read = {
            each.info.derivation: each.episodes(first.position, first.offset, lengths)
            for each in part.stack
        }
        logged = read.pop(0)
        yield which, logged, read


def _runs(
    part_of: Callable[[str], Part], places: Sequence[Place]
) -> Iterator[tuple[slice, Part, Ints]]:
    """Runs of places that follow each other, each with its part and its episodes' lengths."""
    start = 0
    while start < len(places):
        first, stop = places[start], start + 1
        part = part_of(first.part)
        most_rows = BLOCK_BYTES // sum(step_bytes(p.info.signature.fields) for p in part.stack)
        while stop < len(places):
            place = places[stop]
            follows = place.part == first.part and place.position == first.position + stop - start
            if not follows or place.offset + place.length - first.offset > most_rows:
                break
            stop += 1
        lengths = np.array([place.length for place in places[start:stop]])
        yield slice(start, stop), part, lengths
        start = stop
