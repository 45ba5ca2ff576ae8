"""Filling every tensor of a batch in one compiled call, from fields that lie in host memory.

`FlatReader` works out a record for each tensor once. The rules here repeat those of `fields/`,
which are the reference that they are tested against.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from rollstore.loaders.compiling import (
    MOST_AHEAD_PIECES,
    compiled,
    copy_ahead,
    helper,
    integers,
    pieces_ahead,
    prefetch,
    random_below,
    random_bits,
    random_unit,
    set_bytes,
)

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
    is_drawn: int  # 1 if the output before has drawn the same goals.
    key: int  # The bits of a uint64.
    log_discount: int  # The bits of a float64.


_RECORD_SIZE = len(Record._fields)


class Segments(NamedTuple):
    episode: Any
    start: Any
    lengths: Any  # Of all episodes, and so are the origins.
    origins: Any
    serial: int
    edge: bool
    distances: Any  # Those of the goal that was last drawn, for each step.


@compiled
def fill(
    records: Any, tables: Any, episode: Any, start: Any, serial: int, edge: bool, targets: Any
) -> None:
    """Write a batch to the addresses in `targets`: its ids, starts and mask, then each output.

    `tables` holds the number of episodes, the length of a segment, the addresses of the episodes'
    ids, lengths and origins, and the most steps of a goal. `serial` is the first segment's number.
    """
    episodes, width = tables[0], tables[1]
    ids, lengths, origins = integers(tables[2]), integers(tables[3]), integers(tables[4])
    for i, each in enumerate(episode):
        if not 0 <= each < episodes:
            raise IndexError("There is no such episode.")
        integers(targets[0])[i] = ids[each]
        integers(targets[1])[i] = start[i] + origins[each]
        _write_mask(targets[2] + i * width, start[i], width, lengths[each])

    distances = np.empty(len(episode) * tables[5], np.int64)
    segments = Segments(episode, start, lengths, origins, serial, edge, distances)
    singles, place = np.zeros(len(episode) + MOST_AHEAD_PIECES, np.int64), 3
    for number in range(len(records)):
        record = Record(*to_fixed_tuple(records[number], _RECORD_SIZE))
        target, mask = targets[place], targets[place + 1] if record.own_mask else 0
        place += 1 + record.own_mask
        if mask:
            set_bytes(mask, 1, len(episode) * record.width)
        if record.listed:
            for i, each in enumerate(episode):
                prefetch(record.listed + 8 * (integers(record.firsts)[each] + start[i]))
        if record.width == 1:
            _locate_singles(record, segments, target, mask, singles)
            if record.row_bytes:
                _copy_singles(singles, target, record.row_bytes)
            continue
        pieces = np.empty((len(episode) * record.width, 2), np.int64)
        count = _locate_pieces(record, segments, target, mask, pieces)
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
def _is_inside(record: Any, first: int, length: int) -> Any:
    """Whether a segment copies consecutive steps, none of which is padding or a final value."""
    is_field = record.value == Value.FIELD and record.step <= Step.AHEAD.value
    return is_field and 0 <= first <= length - record.width - record.ahead


@helper
def _locate_singles(record: Any, segments: Any, target: int, mask: int, addresses: Any) -> None:
    # Unsigned, which spares Numba's test for a negative index.
    for i in range(np.uint64(len(segments.episode))):
        episode, first = np.uint64(segments.episode[i]), segments.start[i] + record.first
        if _is_inside(record, first, segments.lengths[episode]):
            addresses[i] = _address(record, episode, first + record.ahead - record.shift, 1)
        else:
            addresses[i] = _locate(record, segments, np.int64(i), 0, target, mask)


@helper
def _locate_pieces(record: Any, segments: Any, target: int, mask: int, pieces: Any) -> int:
    """List the address and size of each piece of memory that makes up an output, and count them."""
    width, size, count = record.width, record.row_bytes, 0
    for i, episode in enumerate(segments.episode):
        first = segments.start[i] + record.first
        if not record.listed and _is_inside(record, first, segments.lengths[episode]):
            step = first + record.ahead - record.shift
            pieces[count, 0] = _address(record, episode, step, width)
            pieces[count, 1] = width * size
            count += 1
            continue
        following = -1  # The address that would extend the last piece.
        for j in range(width):
            address = _locate(record, segments, i, j, target, mask)
            if address == following:
                pieces[count - 1, 1] += size
            else:
                pieces[count, 0], pieces[count, 1] = address, size
                count += 1
            following = _ZEROS if address == _ZEROS else address + size
    return count if size else 0


@helper
def _locate(record: Any, segments: Any, i: int, j: int, target: int, mask: int) -> Any:
    """The address of step j of segment i. Its mask is written now, and so is a computed value."""
    episode, wanted = segments.episode[i], segments.start[i] + record.first + j
    length, place = segments.lengths[episode], i * record.width + j
    own = min(max(wanted, 0), length - 1)
    step, is_known = _step(record, segments, i, place, own)
    is_real = is_known and own == wanted
    if mask:
        set_bytes(mask + place, is_real, 1)
    shows = is_real or segments.edge
    if record.value == Value.FIELD:
        if shows and step == length and record.final_values:
            return record.final_values + integers(record.final_firsts)[episode] * record.row_bytes
        if shows:
            return _address(record, episode, max(step - record.shift, 0), 1)
    elif record.value == Value.DISCOUNT:
        distance = min(record.ahead, length - own)
        if shows and not (distance == length - own and integers(record.terminated)[episode]):
            return record.values + distance * record.row_bytes
    elif record.value == Value.DISTANCE:
        integers(target)[place] = (step - own) * shows
    elif record.value == Value.TIMESTEP:
        integers(target)[place] = (own + segments.origins[episode]) * shows
    else:
        set_bytes(target + place, is_real and own == 0, 1)
    return _ZEROS


@helper
def _step(record: Any, segments: Any, i: int, place: int, own: int) -> tuple[int, bool]:
    """The step that an output shows for the step `own`, and whether the log had such a step."""
    if record.step == Step.OWN:
        return own, True
    episode = segments.episode[i]
    length = segments.lengths[episode]
    if record.step == Step.AHEAD:
        step, is_known = min(own + record.ahead, length), True
    else:
        left = _last_known(record.goal_has_final, episode, length) - own
        if not record.is_drawn:
            random = random_bits(random_bits(np.uint64(record.key), segments.serial + i), own)
            segments.distances[place] = _goal_distance(record, random, left)
        step, is_known = own + min(segments.distances[place], left), left > 0
    last = _last_known(record.has_final, episode, length)
    return min(step, last), is_known and step <= last


@helper
def _goal_distance(record: Any, random: Any, left: int) -> Any:
    if record.step == Step.FUTURE_GOAL:
        return 1 + random_below(random, max(left, 1))
    if record.step == Step.GEOMETRIC_GOAL:
        log_discount = np.int64(record.log_discount).view(np.float64)
        return 1 + int(min(math.log1p(-random_unit(random)) / log_discount, left))
    return left


@helper
def _last_known(has_final: int, episode: int, length: int) -> Any:
    return length - 1 + integers(has_final)[episode] if has_final else length


@helper
def _address(record: Any, episode: int, step: int, rows: int) -> Any:
    """Where a field has so many rows from a step on."""
    row = integers(record.firsts)[episode] + step
    if record.listed:
        row = integers(record.listed)[row]
    if not 0 <= row <= record.rows - rows:
        raise IndexError("An episode lies outside its array.")
    return record.values + row * record.row_bytes


@helper
def _copy_pieces(pieces: Any, count: int, target: int, usual_bytes: int) -> None:
    ahead = pieces_ahead(usual_bytes)
    for i in range(min(ahead, count)):
        prefetch(pieces[i, 0])
    for i in range(count):
        source, size = pieces[i, 0], pieces[i, 1]
        if source == _ZEROS:
            set_bytes(target, 0, size)
        else:
            copy_ahead(target, source, size, pieces[np.uint64(min(i + ahead, count - 1)), 0])
        target += size


@helper
def _copy_singles(addresses: Any, target: int, size: int) -> None:
    """`addresses` ends with spare entries, so that there is always one to prefetch."""
    ahead = np.uint64(pieces_ahead(size))
    for i in range(ahead):
        prefetch(addresses[i])
    for i in range(np.uint64(len(addresses) - MOST_AHEAD_PIECES)):
        if addresses[i] == _ZEROS:
            set_bytes(target, 0, size)
        else:
            copy_ahead(target, addresses[i], size, addresses[i + ahead])
        target += size
