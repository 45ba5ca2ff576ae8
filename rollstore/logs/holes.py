"""Saying what a log lacks: chunks of its arrays, or episodes that its own metadata lists."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import Protocol

from rollstore.episode import Values
from rollstore.errors import listing
from rollstore.logs.arrays import Array, Computed

_MOST_SHOWN = 5
_REMEDY = (
    "Copy the dataset afresh, or run again when it is complete. If they were removed on purpose, "
    'set checks.missing_episodes = "off" in a recipe.'
)


class Warn(Protocol):
    """Takes a warning, and the name of the check whose level applies to it."""

    def __call__(self, message: str, check: str | None = None) -> None: ...


class MissingChunks:
    """The rows that were read from chunks which a Zarr or HDF5 log does not hold.

    Both formats give a fill value there. Rows that nothing reads, such as those of a dropped field,
    are not counted.
    """

    def __init__(self) -> None:
        self._spans: dict[str, set[tuple[int, int]]] = defaultdict(set)

    def watched(
        self,
        name: str,
        array: Array,
        chunk: tuple[int, ...],
        is_stored: Callable[[tuple[int, ...]], bool],
    ) -> Array:
        """The array, noting its missing chunks as it is read.

        `chunk` is the shape of a chunk, and `is_stored` takes a place in the grid of chunks.
        """
        height = chunk[0]
        across = [range(-(-n // size)) for n, size in zip(array.shape[1:], chunk[1:], strict=False)]

        def rows(start: int, stop: int) -> Values:
            for band in range(start // height, -(-stop // height)):
                if not all(map(is_stored, product([band], *across))):
                    self._spans[name].add((band * height, min((band + 1) * height, len(array))))
            return array[start:stop]

        return Computed(array.shape, array.dtype, rows)

    def report(self, warn: Warn) -> None:
        if self._spans:
            places = [f"'{name}' at rows {_in_words(spans)}" for name, spans in self._spans.items()]
            warn(
                "Some chunks are missing, and were read as the fill value: "
                f"{_first_few(places, '; ')}. If the log was copied or written in part, mend it. "
                "Writers also leave out chunks that hold only that value. If so, set "
                'checks.missing_chunks = "off" in a recipe.',
                "missing_chunks",
            )


def compare_episodes(
    listed: Mapping[str, int | None], found: Mapping[str, int], where: str, warn: Warn
) -> bool:
    """Warn of listed episodes that are absent or shorter, and say whether there are any.

    Both mappings give lengths by name. `where` names the metadata.
    """
    absent = [name for name in listed if name not in found]
    if absent:
        warn(
            f"Its {where} lists episodes that its data lacks: {listing(absent, _MOST_SHOWN)}. "
            f"{_REMEDY}",
            "missing_episodes",
        )
    short = [
        f"'{name}' has {found[name]:,} of {length:,}"
        for name, length in listed.items()
        if name in found and found[name] < (length or 0)
    ]
    if short:
        warn(
            f"Its {where} lists steps that its data lacks: {_first_few(short, ', ')}. {_REMEDY}",
            "missing_episodes",
        )
    return bool(absent or short)


def compare_total(listed: object, found: int, what: str, where: str, warn: Warn) -> bool:
    """Warn if the metadata counts more episodes or steps than there are, and say if it does."""
    lacking = isinstance(listed, int) and listed > found
    if lacking:
        warn(
            f"Its {where} counts {listed:,} {what}, and its data has {found:,}. {_REMEDY}",
            "missing_episodes",
        )
    return lacking


def _in_words(spans: Iterable[tuple[int, int]]) -> str:
    """Spans of rows as slices, with those that touch joined."""
    joined: list[list[int]] = []
    for start, stop in sorted(spans):
        if joined and joined[-1][1] == start:
            joined[-1][1] = stop
        else:
            joined.append([start, stop])
    return _first_few([f"{start}:{stop}" for start, stop in joined], ", ")


def _first_few(items: list[str], separator: str) -> str:
    more = f" and {len(items) - _MOST_SHOWN:,} more" if len(items) > _MOST_SHOWN else ""
    return separator.join(items[:_MOST_SHOWN]) + more
