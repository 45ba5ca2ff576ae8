"""How many bytes Arrow would allocate to decompress a file, which pyarrow does not tell.

Each compressed buffer begins with its full size. The flatbuffers of Arrow's Message.fbs and
File.fbs say where the buffers lie.
"""

import struct
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

FILE_MAGIC = b"ARROW1"
# The numbers of fields in their flatbuffer tables.
_MESSAGE_HEADER = 2
_DICTIONARY_DATA = 1
_BATCH_BUFFERS, _BATCH_COMPRESSION = 2, 3
_FOOTER_BLOCKS = (2, 3)  # Those of dictionaries, and those of record batches.
_BUFFER = struct.Struct("<qq")  # Its offset and its length.
_BLOCK = struct.Struct("<q16x")  # Its offset.


def decompressed_size(data: pa.Buffer) -> int:
    """The total size of the compressed buffers of a file or a stream."""
    try:
        return sum(size for message in _messages(data) for size in _sizes(message))
    except (struct.error, IndexError, EOFError) as error:
        raise ValueError("its metadata points outside it") from error


def _messages(data: pa.Buffer) -> Iterator[pa.Message]:
    if data[: len(FILE_MAGIC)] != FILE_MAGIC:
        yield from pa.ipc.MessageReader.open_stream(data)
        return
    pa.ipc.open_file(data)  # This checks the footer.
    end = len(data) - len(FILE_MAGIC) - 4
    footer = _follow(data, end - _number("<i", data, end))
    for field in _FOOTER_BLOCKS:
        for (offset,) in _structs(_BLOCK, data, _child(data, footer, field)):
            yield pa.ipc.read_message(data.slice(offset))


def _sizes(message: pa.Message) -> Iterator[int]:
    if message.type not in ("record batch", "dictionary"):
        return
    metadata, body = message.metadata, message.body
    batch = _child(metadata, _follow(metadata, 0), _MESSAGE_HEADER)
    if message.type == "dictionary":
        batch = _child(metadata, batch, _DICTIONARY_DATA)
    if _child(metadata, batch, _BATCH_COMPRESSION):
        for offset, length in _structs(_BUFFER, metadata, _child(metadata, batch, _BATCH_BUFFERS)):
            if length:
                yield max(_number("<q", body or b"", offset), 0)  # -1 means left uncompressed.


def _number(code: str, data: pa.Buffer, at: int) -> int:
    return int(struct.unpack_from(code, data, at)[0])


def _follow(data: pa.Buffer, at: int) -> int:
    return at + _number("<I", data, at)


def _child(data: pa.Buffer, table: int, field: int) -> int:
    """Where the table or vector in a table's field lies. 0 if either is absent."""
    if not table:
        return 0
    offsets, slot = table - _number("<i", data, table), 4 + 2 * field
    offset = _number("<H", data, offsets + slot) if slot < _number("<H", data, offsets) else 0
    return _follow(data, table + offset) if offset else 0


def _structs(kind: struct.Struct, data: pa.Buffer, vector: int) -> Iterator[tuple[Any, ...]]:
    count = _number("<I", data, vector) if vector else 0
    return (kind.unpack_from(data, vector + 4 + i * kind.size) for i in range(count))
