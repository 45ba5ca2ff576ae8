"""The write pointer of a ring buffer, and the order in which its rows were written."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from rollstore.errors import SourceError, listing
from rollstore.logs.arrays import ARRAYS, Array, Joined, window
from rollstore.logs.compare import rows_differ
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import LogValue
from rollstore.logs.layouts.helpers.evidence import (
    LONGEST_REST,
    following,
    has_few_states,
    is_blank,
    is_repeat,
    passing,
    sample,
)
from rollstore.logs.layouts.helpers.roles import Roles, roles_of
from rollstore.logs.layouts.helpers.tape import lead_array, twin_arrays
from rollstore.logs.vocabulary import plain
from rollstore.recipe import Recipe

_COUNTERS = ("memcntr",)  # These count every step, and writers take the remainder.
_PLAIN_POINTERS = ("ptr", "insertindex", *_COUNTERS)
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
_CAPACITIES = ("maxsize", "capacity", "buffersize", "memsize")
_COMPANIONS = {"full", "lastsave", *_CAPACITIES, *_COUNTS}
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


def written_rows(
    log: Mapping[str, LogValue], capacity: int, recipe: Recipe, findings: Findings
) -> Written:
    """Which rows of a ring hold steps. With no write pointer, they all do."""
    numbers = whole_numbers(log)
    if (name := pointer_name(numbers)) is None:
        return Written(start=0, stop=capacity, oldest=0, steps=capacity)
    pointer, full = numbers[name], recipe.read.ring_is_full
    if full is not None:
        findings.decided("read.ring_is_full", full)
    else:
        full = _says_it_is_full(numbers, name, capacity)
    if full is None:
        roles = roles_of(log, recipe)
        full = not _is_unwritten(log, roles, pointer, capacity)
        long_unwritten = not full and capacity - pointer >= LONGEST_REST
        if pointer > 0 and not (long_unwritten or (full and _wraps(log, roles, pointer, capacity))):
            findings.doubt(
                f"It does not say whether its ring is full, and was taken {'' if full else 'not '}"
                "to be. In a recipe, set read.ring_is_full = true if it is, or read.ring_is_full = "
                f"false if the rows from {pointer:,} on were never written."
            )
    if pointer < 0 or not (full or pointer):
        raise SourceError(
            "It is a ring buffer to which no step was written. Leave it out. If its rows are steps "
            'all the same, set read.layout = "flat" in a recipe.'
        )
    if full:
        return Written(start=0, stop=capacity, oldest=pointer % capacity, steps=capacity)
    return Written(start=0, stop=capacity, oldest=0, steps=min(pointer, capacity))


def _says_it_is_full(numbers: Mapping[str, int], name: str, capacity: int) -> bool | None:
    pointer = numbers[name]
    if pointer >= capacity or name in _COUNTERS:
        return pointer >= capacity
    if "full" in numbers:
        return bool(numbers["full"])
    count = next((numbers[name] for name in _COUNTS if name in numbers), None)
    if count is not None and pointer != count < capacity:
        raise SourceError(
            f"It seems to be a ring buffer, but has {count} rows and would write row {pointer} "
            'next. If all its rows are steps in order, set read.layout = "flat" in a recipe.'
        )
    return None if count is None else count >= capacity


def is_proven(log: Mapping[str, LogValue], roles: Roles) -> bool | None:
    """Whether a pointer is a ring's, or just a number with such a name. None if nothing shows.

    A buffer's own marks show it, or rows never written, or where the next observations break off.
    """
    numbers, capacity = whole_numbers(log), len(lead_array(log, roles))
    pointer = numbers[pointer_name(numbers) or ""]
    if "full" in numbers or any(numbers.get(name) == capacity for name in _CAPACITIES):
        return True
    if pointer % capacity == 0:
        return pointer > 0 or None
    if capacity - pointer >= LONGEST_REST and _is_unwritten(log, roles, pointer, capacity):
        return True
    return _wraps(log, roles, pointer % capacity, capacity)


def _wraps(log: Mapping[str, LogValue], roles: Roles, pointer: int, capacity: int) -> bool | None:
    """Whether the steps go on from the last row to the first, or across the pointer instead."""
    if capacity < LONGEST_REST:  # Too few rows to tell whether states come again by chance.
        return None
    for now, then in twin_arrays(log, roles):
        runs_on = not rows_differ(then[pointer - 1 : pointer], now[pointer : pointer + 1])[0]
        wraps = not rows_differ(then[capacity - 1 :], now[:1])[0]
        if wraps != runs_on and not has_few_states(sample([now], np.ones(capacity, bool))):
            return wraps
    return None


def is_plain_pointer(name: str) -> bool:
    """Whether a name is used for little else than a ring's pointer."""
    return name in _PLAIN_POINTERS


def _is_unwritten(log: Mapping[str, LogValue], roles: Roles, pointer: int, capacity: int) -> bool:
    """Whether the rows from the pointer on all hold the value that they were filled with."""
    rows = np.arange(capacity) >= max(pointer, 0)
    found = (log[key] for key in roles.role)
    arrays = [window(a, 0, capacity) for a in found if isinstance(a, ARRAYS) and len(a) >= capacity]
    if rows.sum() == 1:
        return bool(passing(arrays, rows, is_blank)[-1])
    return bool(passing(arrays, following(rows), is_repeat)[pointer + 1 :].all())


def leave_out_bookkeeping(keys: Iterable[str], findings: Findings) -> None:
    """Note a buffer's own attributes as not stored: they change as it fills, and are no steps."""
    heads = list(dict.fromkeys(key.partition(".")[0] for key in keys))
    findings.dropped |= dict.fromkeys(heads, "it belongs to the buffer, and not to its steps")
    if heads:
        findings.warn(
            f"The buffer's own {listing(heads, _MOST_KEYS_SHOWN)} were not stored.", "not_stored"
        )
