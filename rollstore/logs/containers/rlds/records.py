"""TFRecord files, and the `tf.train.Example` messages in their records.

A file is read once, a record at a time. That checks it and notes where each list of values lies.
The values are fetched later, as they are needed.
"""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import IO

import google_crc32c
import numpy as np

from rollstore.episode import Ints, Values

_HEADER = struct.Struct("<QI")  # A record's length, and the CRC of that length.
_CRC_BYTES = 4
_CRC_MASK = 0xA282EAD8
# Protobuf's wire types, and the sizes of those that have a fixed one.
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LONGEST_VARINT = 10
_MORE = 0x80  # Set in each byte of a varint but its last.

Span = tuple[int, int]


class Kind(IntEnum):
    """What a list holds. The numbers are those of the fields of `tf.train.Feature`."""

    BYTES = 1
    FLOATS = 2
    INTEGERS = 3


@dataclass(frozen=True, slots=True)
class StoredList:
    """One feature of one record, whose values are still in the file."""

    file: IO[bytes]
    kind: Kind
    count: int
    spans: Ints  # (n, 2): where each string of bytes, or each run of numbers, starts and stops.

    def strings(self, start: int, stop: int) -> Iterator[bytes]:
        for low, high in self.spans[start:stop].tolist():
            yield os.pread(self.file.fileno(), high - low, low)

    def numbers(self) -> Values:
        """All the values, as float32 or int64."""
        data = b"".join(self.strings(0, len(self.spans)))
        return np.frombuffer(data, "<f4") if self.kind == Kind.FLOATS else _integers(data)


def is_tfrecord(head: bytes) -> bool:
    return len(head) >= _HEADER.size and _HEADER.unpack_from(head)[1] == _masked_crc(head[:8])


def examples(file: IO[bytes]) -> Iterator[dict[str, StoredList]]:
    """The features of each record, by key. Damage raises a `ValueError` or an `IndexError`."""
    size, number = os.fstat(file.fileno()).st_size, 0
    while header := file.read(_HEADER.size):
        if not is_tfrecord(header):
            raise ValueError(f"the length of record {number} fails its CRC")
        length, offset = _HEADER.unpack(header)[0], file.tell()
        if offset + length + _CRC_BYTES > size:
            raise ValueError(f"it ends within record {number}")
        record = file.read(length)
        if int.from_bytes(file.read(_CRC_BYTES), "little") != _masked_crc(record):
            raise ValueError(f"record {number} fails its CRC")
        features = {}
        for message in _field(record, (0, length), 1):
            for entry in _field(record, message, 1):
                parts = dict(_fields(record, entry))
                key = record[slice(*parts.get(1, (0, 0)))].decode()
                features[key] = _stored_list(file, offset, record, parts.get(2, (0, 0)))
        del record  # Or two would be in memory while the next is read.
        yield features
        number += 1


def _masked_crc(data: bytes) -> int:
    crc = int(google_crc32c.value(data))
    return ((crc >> 15 | crc << 17) + _CRC_MASK) & 0xFFFFFFFF


def _stored_list(file: IO[bytes], offset: int, record: bytes, feature: Span) -> StoredList:
    number, values = next(_fields(record, feature), (Kind.BYTES, (0, 0)))
    kind, spans = Kind(number), np.fromiter(_field(record, values, 1), (np.int64, 2))
    if kind == Kind.BYTES:
        count = len(spans)
    elif kind == Kind.FLOATS:
        count = int(np.diff(spans).sum()) // 4
    else:
        data = np.frombuffer(record, np.uint8)
        count = sum(int(np.count_nonzero(data[low:high] < _MORE)) for low, high in spans)
    return StoredList(file, kind, count, spans + offset)


def _field(data: bytes, message: Span, wanted: int) -> Iterator[Span]:
    return (span for number, span in _fields(data, message) if number == wanted)


def _fields(data: bytes, message: Span) -> Iterator[tuple[int, Span]]:
    """The number of each field of a protobuf message, and where its value lies."""
    position, end = message
    while position < end:
        tag, start = _varint(data, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == _DELIMITED:
            length, start = _varint(data, start)
            position = start + length
        elif wire_type == _VARINT:
            position = _varint(data, start)[1]
        else:
            position = start + _FIXED_BYTES.get(wire_type, end + 1)
        if position > end:
            raise ValueError("a record is no tf.train.Example")
        yield number, (start, position)


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """A number of 7 bits a byte, and the position after it."""
    value = 0
    for place in range(_LONGEST_VARINT):
        byte = data[start + place]
        value |= (byte % _MORE) << 7 * place
        if byte < _MORE:
            return value, start + place + 1
    raise ValueError("a number is too long")


def _integers(packed: bytes) -> Values:
    """A run of varints, decoded together: first the lowest byte of each, then the next."""
    data = np.frombuffer(packed, np.uint8)
    stops = np.flatnonzero(data < _MORE) + 1
    lengths = np.diff(stops, prepend=0)
    if lengths.max(initial=0) > _LONGEST_VARINT or lengths.sum() != len(data):
        raise ValueError("a number is too long")
    values = np.zeros(len(stops), np.uint64)
    for place in range(lengths.max(initial=0)):
        has = lengths > place
        bits = data[(stops - lengths)[has] + place] % _MORE
        values[has] |= bits.astype(np.uint64) << np.uint64(7 * place)
    return values.view(np.int64)
