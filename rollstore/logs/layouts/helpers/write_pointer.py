"""The write pointer of a ring buffer, and the order in which its rows were written."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rollstore.errors import SourceError, listing
from rollstore.logs.arrays import Array, Joined, window
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import LogValue
from rollstore.logs.layouts.helpers.padding import start_of_zeros
from rollstore.logs.layouts.helpers.vocabulary import plain

_PLAIN_POINTERS = ("ptr", "memcntr", "insertindex")
_POINTERS = (
    *_PLAIN_POINTERS,
    "pos",
    "pointer",
    "position",
    "nextidx",
    "top",
    "cursor",
    "idx",
    "index",
)
_COUNTS = ("size", "currentsize", "nsize", "count")
_COMPANIONS = {"full", "maxsize", "capacity", "buffersize", "lastsave", *_COUNTS}
_MOST_KEYS_SHOWN = 6


class Written(NamedTuple):
    """The rows of a ring that hold steps: `steps` of them from `oldest` on, wrapping at `stop`."""

    start: int
    stop: int
    oldest: int
    steps: int

    @property
    def wrapped(self) -> bool:
        """Whether older steps may have been overwritten."""
        return self.oldest != self.start or self.steps == self.stop - self.start

    def of(self, array: Array) -> Array:
        """These rows of an array, oldest first."""
        first = min(self.steps, self.stop - self.oldest)
        older = window(array, self.oldest, self.oldest + first)
        if first == self.steps:
            return older
        return Joined([older, window(array, self.start, self.start + self.steps - first)])


def whole_numbers(log: Mapping[str, LogValue]) -> dict[str, int]:
    """A log's single integers and bools, under their `plain` names."""
    return {plain(key): value for key, value in log.items() if isinstance(value, int)}


def pointer_name(numbers: Mapping[str, int]) -> str | None:
    """Which of these numbers is a write pointer, if any.

    An `index` or a `position` could be anything, so it counts only beside a size or a capacity.
    """
    names = _POINTERS if _COMPANIONS & numbers.keys() else _PLAIN_POINTERS
    return next((name for name in names if name in numbers), None)


def written_rows(numbers: Mapping[str, int], arrays: Iterable[Array], capacity: int) -> Written:
    """Which rows of a ring hold steps. With no write pointer, they all do."""
    if (name := pointer_name(numbers)) is None:
        return Written(start=0, stop=capacity, oldest=0, steps=capacity)
    pointer = numbers[name]
    count = next((numbers[name] for name in _COUNTS if name in numbers), None)
    if pointer >= capacity:  # Some count every step, and take the remainder when they write.
        full = True
    elif "full" in numbers:
        full = bool(numbers["full"])
    elif count is not None and count < capacity:
        full = False
        if count != pointer:
            raise SourceError(
                f"It seems to be a ring buffer, but has {count} rows and would write row {pointer} "
                'next. If all its rows are steps in order, set read.layout = "flat" in a recipe.'
            )
    else:
        full = start_of_zeros(arrays, pointer, capacity) > pointer
    if pointer < 0 or not (full or pointer):
        raise SourceError("It is a ring buffer to which no step was written. Leave it out.")
    if full:
        return Written(start=0, stop=capacity, oldest=pointer % capacity, steps=capacity)
    return Written(start=0, stop=capacity, oldest=0, steps=pointer)


def leave_out_bookkeeping(keys: Iterable[str], findings: Findings) -> None:
    """Note a buffer's own attributes as not stored: they change as it fills, and are no steps."""
    heads = list(dict.fromkeys(key.partition(".")[0] for key in keys))
    findings.dropped |= dict.fromkeys(heads, "it belongs to the buffer, and not to its steps")
    if heads:
        findings.warn(
            f"The buffer's own {listing(heads, _MOST_KEYS_SHOWN)} were not stored.", "not_stored"
        )
