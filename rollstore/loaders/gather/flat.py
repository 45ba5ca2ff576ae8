"""Filling every tensor of a batch in one compiled call, from fields that lie in host memory.

`FlatReader` works out a record for each tensor once. The rules here repeat those of `fields/`,
which are the reference that they are tested against.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from rollstore.loaders.compiling import (
    compiled,
    copy,
    copy_ahead,
    helper,
    integers,
    prefetch,
    random_below,
    random_bits,
    random_unit,
    set_bytes,
)

# How far ahead to prefetch. The processor sees for itself what a longer piece needs next.
_AHEAD_BYTES = 8192
_MOST_AHEAD_PIECES = 32  # Bounds that distance for tiny pieces.
_ZEROS = 0  # In place of an address, for padding.


class Step(IntEnum):
    """Which step of the episode an output is about, for a step t of a segment."""

    OWN = 0
    AHEAD = 1  # So many steps after t, or the episode's end if that is nearer.
    FINAL_GOAL = 2
    FUTURE_GOAL = 3
    GEOMETRIC_GOAL = 4


class Value(IntEnum):
    """What an output holds of that step."""

    FIELD = 0
    DISTANCE = 1  # How far it is from t.
    DISCOUNT = 2  # The row for that distance in a table, or zero if the episode terminates there.
    TIMESTEP = 3
    IS_FIRST = 4


class Rule(NamedTuple):
    """How the compiled call makes one output."""

    value: Value = Value.FIELD
    step: Step = Step.OWN
    ahead: int = 0
    discount: float = 1.0
    key: int = 0  # Of a goal's random numbers.
    goal_fields: tuple[str, ...] = ()  # A goal is a step at which all of these are known.


class Record(NamedTuple):
    """An output's rule, with the addresses that it reads. Those that it does not need are 0."""

    value: int
    step: int
    ahead: int
    first: int  # The offset of its first step from the segment's start.
    width: int
    row_bytes: int
    rows: int  # How many there are at `values`.
    values: int
    firsts: int  # This and the next three are those of a `Memory`.
    listed: int
    final_values: int
    final_firsts: int
    has_final: int  # For each episode, 1 if the field is known at step T. Or 0 if it always is.
    goal_has_final: int  # The same, for all of a goal's fields.
    shift: int  # 1 if the rows are the log's own next values, so that row t - 1 is step t.
    terminated: int
    own_mask: int  # 1 if it writes a mask, which is the target after its own.
    key: int
    log_discount: float


RECORD = np.dtype(
    [(name, {"key": "u8", "log_discount": "f8"}.get(name, "i8")) for name in Record._fields]
)


@compiled
def fill(
    records: Any, tables: Any, episode: Any, start: Any, serial: int, edge: bool, targets: Any
) -> None:
    """Write a batch to the addresses in `targets`: its ids, starts and mask, then each output.

    `tables` holds the number of episodes, the length of a segment, and the addresses of the
    episodes' ids, lengths and origins. `serial` is the number of the first segment.
    """
    episodes, width = tables[0], tables[1]
    ids, lengths, origins = integers(tables[2]), integers(tables[3]), integers(tables[4])
    for i, each in enumerate(episode):
        if not 0 <= each < episodes:
            raise IndexError("There is no such episode.")
        integers(targets[0])[i] = ids[each]
        integers(targets[1])[i] = start[i] + origins[each]
        _write_mask(targets[2] + i * width, start[i], width, lengths[each])

    widest = 1
    for record in records:
        widest = max(widest, record.width)
    pieces, place = np.empty((len(episode) * widest, 2), np.int64), 3
    for record in records:
        target, mask = targets[place], targets[place + 1] if record.own_mask else 0
        place += 1 + record.own_mask
        count = _locate(
            record, lengths, origins, episode, start, serial, edge, target, mask, pieces
        )
        _copy_pieces(pieces, count, target, record.width * record.row_bytes)


@helper
def _write_mask(target: int, first: int, width: int, length: int) -> None:
    if width == 1:
        set_bytes(target, 0 <= first < length, 1)
        return
    low = min(max(-first, 0), width)
    real = max(min(length - first, width) - low, 0)
    if real < width:
        set_bytes(target, 0, width)
    set_bytes(target + low, 1, real)


@helper
def _locate(
    record: Any,
    lengths: Any,
    origins: Any,
    episode: Any,
    start: Any,
    serial: int,
    edge: bool,
    target: int,
    mask: int,
    pieces: Any,
) -> int:
    """List the address and size of each piece of memory that makes up an output, and count them.

    Its mask is written at once, and so are values that are computed rather than copied.
    """
    width, size, count = record.width, record.row_bytes, 0
    is_stored = record.value == Value.FIELD and record.step == Step.OWN
    if record.listed:
        for i, each in enumerate(episode):
            prefetch(record.listed + 8 * (integers(record.firsts)[each] + start[i] + record.first))
    for i, each in enumerate(episode):
        first, length = start[i] + record.first, lengths[each]
        if is_stored and 0 <= first <= length - width and (width == 1 or not record.listed):
            pieces[count, 0] = _address(record, each, first, width, length)
            pieces[count, 1] = width * size
            count += 1
            if mask:
                set_bytes(mask + i * width, 1, width)
            continue
        for j in range(width):
            own, place = min(max(first + j, 0), length - 1), i * width + j
            step, is_known = _step(record, each, own, length, serial + i)
            is_real = is_known and own == first + j
            if mask:
                set_bytes(mask + place, is_real, 1)
            shows, address = is_real or edge, _ZEROS
            if record.value == Value.FIELD:
                if shows:
                    address = _address(record, each, max(step - record.shift, 0), 1, length)
            elif record.value == Value.DISCOUNT:
                distance = min(record.ahead, length - own)
                ends = distance == length - own and integers(record.terminated)[each]
                if shows and not ends:
                    address = record.values + distance * size
            elif record.value == Value.IS_FIRST:
                set_bytes(target + place, is_real and own == 0, 1)
                continue
            else:
                number = step - own if record.value == Value.DISTANCE else own + origins[each]
                integers(target)[place] = number * shows
                continue
            if j and address == pieces[count - 1, 0] + pieces[count - 1, 1] * (address != _ZEROS):
                pieces[count - 1, 1] += size
            else:
                pieces[count, 0], pieces[count, 1] = address, size
                count += 1
    return count


@helper
def _step(record: Any, episode: int, own: int, length: int, serial: int) -> tuple[int, bool]:
    """The step that an output shows for the step `own`, and whether the log had such a step."""
    if record.step == Step.OWN:
        return own, True
    if record.step == Step.AHEAD:
        step, is_known = min(own + record.ahead, length), True
    else:
        left = _last_known(record.goal_has_final, episode, length) - own
        random, distance = random_bits(random_bits(record.key, serial), own), left
        if record.step == Step.FUTURE_GOAL:
            distance = 1 + random_below(random, max(left, 1))
        elif record.step == Step.GEOMETRIC_GOAL:
            distance = 1 + int(min(math.log1p(-random_unit(random)) / record.log_discount, left))
        step, is_known = own + min(distance, left), left > 0
    last = _last_known(record.has_final, episode, length)
    return min(step, last), is_known and step <= last


@helper
def _last_known(has_final: int, episode: int, length: int) -> Any:
    return length - 1 + integers(has_final)[episode] if has_final else length


@helper
def _address(record: Any, episode: int, step: int, rows: int, length: int) -> Any:
    """Where a field has so many rows from a step on. Step T of T is the final value."""
    if step == length and record.final_values:
        return record.final_values + integers(record.final_firsts)[episode] * record.row_bytes
    row = integers(record.firsts)[episode] + step
    if record.listed:
        row = integers(record.listed)[row]
    if not 0 <= row <= record.rows - rows:
        raise IndexError("An episode lies outside its array.")
    return record.values + row * record.row_bytes


@helper
def _copy_pieces(pieces: Any, count: int, target: int, usual_bytes: int) -> None:
    ahead = min(max(_AHEAD_BYTES // max(usual_bytes, 1), 1), _MOST_AHEAD_PIECES)
    for i in range(min(ahead, count)):
        prefetch(pieces[i, 0])
    for i in range(count):
        source, size = pieces[i, 0], pieces[i, 1]
        if source == _ZEROS:
            set_bytes(target, 0, size)
        elif size > _AHEAD_BYTES:
            copy(target, source, size)
        else:
            copy_ahead(target, source, size, pieces[min(i + ahead, count - 1), 0])
        target += size
