"""The bytes of a video's clip."""

import json
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import xxhash

START = b"{"


class Packets(NamedTuple):
    """What a video's clip holds. Its bytes are a line of JSON, and then the packets."""

    codec: str
    width: int
    height: int
    setup: str  # The codec's extradata, in hexadecimal.
    open: bool  # Whether its packets may speak of frames before the first, as if it were damaged.
    packets: Sequence[bytes]  # In the order of decoding.

    def to_bytes(self) -> bytes:
        header = self._asdict() | {"packets": list(map(len, self.packets))}
        return b"".join([json.dumps(header, separators=(",", ":")).encode(), b"\n", *self.packets])

    @classmethod
    def parse(cls, data: bytes) -> "Packets":
        start = data.index(b"\n") + 1
        header = json.loads(data[:start])
        edges = pairwise(accumulate(header.pop("packets"), initial=start))
        return cls(**header, packets=[data[low:high] for low, high in edges])

    def digests(self) -> Iterator[bytes]:
        """For each packet, a hash of all that its picture can depend on."""
        state = xxhash.xxh3_128(f"{self.codec} {self.width} {self.height} {self.setup}".encode())
        for packet in self.packets:
            state.update(packet)
            yield state.digest()
