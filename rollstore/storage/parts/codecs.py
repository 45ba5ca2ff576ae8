"""Codecs: how the rows of one chunk become bytes, for each kind of field.

A codec turns whole chunks into compressed frames and back. It knows nothing of shards or checksums.
"""

from typing import Any, Protocol

import numpy as np
from numcodecs import VLenUTF8, zstd

from rollstore.episode import Field, Kind, Values

ZSTD_LEVEL = 3
LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}
_ZSTD = {"name": "zstd", "configuration": {"level": ZSTD_LEVEL, "checksum": False}}


class Codec(Protocol):
    """How the chunks of one kind of field are compressed and decompressed."""

    zarr_codecs: list[dict[str, Any]]  # The same encoding, as Zarr's metadata names it.
    blank: object  # What fills the rest of an array's last chunk.

    def encode(self, rows: Values) -> bytes: ...

    def decode(self, frame: bytes, out: Values) -> None:
        """Fill `out`, which is contiguous and has the rows of a whole chunk."""


class _Numbers:
    def __init__(self) -> None:
        self.zarr_codecs = [LITTLE_ENDIAN, _ZSTD]
        self.blank: object = 0

    def encode(self, rows: Values) -> bytes:
        return bytes(zstd.compress(rows.reshape(-1).view(np.uint8), ZSTD_LEVEL))

    def decode(self, frame: bytes, out: Values) -> None:
        zstd.decompress(frame, out)


class _Text:
    def __init__(self) -> None:
        self.zarr_codecs = [{"name": "vlen-utf8", "configuration": {}}, _ZSTD]
        self.blank: object = ""

    def encode(self, rows: Values) -> bytes:
        return bytes(zstd.compress(VLenUTF8().encode(rows.reshape(-1)), ZSTD_LEVEL))

    def decode(self, frame: bytes, out: Values) -> None:
        out[...] = VLenUTF8().decode(zstd.decompress(frame)).reshape(out.shape)


_CODECS: dict[Kind, Codec] = {Kind.NUMBERS: _Numbers(), Kind.TEXT: _Text()}


def codec_of(field: Field) -> Codec:
    return _CODECS[field.kind]
