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


class Written(NamedTuple):
    """The rows that hold `steps`: from `oldest` on, wrapping around at `stop`."""

    start: int
    stop: int
    oldest: int
    steps: int

    def of(self, array: Array) -> Array:
        first = min(self.steps, self.stop - self.oldest)
        older = window(array, self.oldest, self.oldest + first)
        if first == self.steps:
            return older
        return Joined([older, window(array, self.start, self.start + self.steps - first)])


def whole_numbers(columns: Mapping[str, LogValue]) -> dict[str, int]:
    return {plain(key): column for key, column in columns.items() if isinstance(column, int)}


def pointer_name(numbers: Mapping[str, int]) -> str | None:
    """An `index` or a `position` alone could be anything."""
    names = _POINTERS if _COMPANIONS & numbers.keys() else _PLAIN_POINTERS
    return next((name for name in names if name in numbers), None)


def written_rows(numbers: Mapping[str, int], arrays: Iterable[Array], capacity: int) -> Written:
    if (name := pointer_name(numbers)) is None:
        return Written(0, capacity, 0, capacity)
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
    return (
        Written(0, capacity, pointer % capacity, capacity)
        if full
        else Written(0, capacity, 0, pointer)
    )


def leave_out_bookkeeping(keys: Iterable[str], findings: Findings) -> None:
    """A buffer's own attributes change as it fills, and describe no episode."""
    heads = list(dict.fromkeys(key.partition(".")[0] for key in keys))
    findings.dropped |= dict.fromkeys(heads, "it belongs to the buffer, and not to its steps")
    if heads:
        findings.warn(f"The buffer's own {listing(heads, 6)} were not stored.", "not_stored")
