"""What identifies an episode by its content, and the split that follows from that."""

import struct
from typing import Any

import numpy as np
import xxhash

from rollstore.episode import FLAGS, Episodes, Field, Ints, Kind, Values, ranges, step_bytes

DIGEST_BYTES = 16
_SHORT_BYTES = 16 << 10


def digests(episodes: Episodes) -> list[bytes]:
    """A hash of each episode's signature and decoded values."""
    signature = episodes.signature
    size = step_bytes(signature.fields)
    numeric = all(field.kind is Kind.NUMBERS for field in signature.fields.values())
    lengths = np.unique(episodes.lengths)
    if numeric and size * lengths[-1] <= _SHORT_BYTES and len(episodes) >= 16 * len(lengths):
        return _short_digests(episodes, lengths)
    steps = np.append(episodes.starts, episodes.lengths.sum())
    columns = [
        value_bytes(episodes.data[name], field, steps) for name, field in signature.fields.items()
    ]
    each = np.arange(len(episodes) + 1)
    columns += [
        value_bytes(episodes.final[name], signature.fields[name], each) for name in signature.finals
    ]
    seed = xxhash.xxh3_128(signature.text.encode())
    result = []
    for i, length in enumerate(episodes.lengths.tolist()):
        state = seed.copy()
        state.update(struct.pack("<Q", length))
        for data, edges in columns:
            state.update(data[edges[i] : edges[i + 1]])
        result.append(state.digest())
    return result


def _short_digests(episodes: Episodes, lengths: Ints) -> list[bytes]:
    """The same hashes. Episodes of one length become the rows of one array."""
    signature, found = episodes.signature, np.empty(len(episodes), object)
    for length in lengths.tolist():
        which = np.flatnonzero(episodes.lengths == length)
        steps = ranges(episodes.starts[which], episodes.lengths[which])
        head = np.frombuffer(signature.text.encode() + struct.pack("<Q", length), np.uint8)
        pieces = [np.broadcast_to(head, (len(which), len(head)))]
        pieces += [
            episodes.data[n].take(steps, 0) if len(lengths) > 1 else episodes.data[n]
            for n in signature.fields
        ]
        pieces += [episodes.final[name][which] for name in signature.finals]
        rows = np.concatenate([piece.reshape(len(which), -1).view(np.uint8) for piece in pieces], 1)
        found[which] = np.fromiter(map(xxhash.xxh3_128_digest, rows), object, len(which))
    return list(found)


def value_bytes(values: Values, field: Field, edges: Ints) -> tuple[memoryview, list[int]]:
    """An array's bytes, and the byte offsets of the given rows."""
    flat = values.reshape(-1)
    if field.kind is Kind.NUMBERS:
        return flat.view(np.uint8).data, (edges * (values.nbytes // len(values))).tolist()
    items = [struct.pack("<Q", len(text)) + text for text in (each.encode() for each in flat)]
    offsets = np.cumsum([0, *map(len, items)])
    return memoryview(b"".join(items)), offsets[edges * (flat.size // len(values))].tolist()


def content_columns(episodes: Episodes, hashes: list[bytes]) -> dict[str, list[Any]]:
    """The catalog's columns that follow from the episodes' values alone."""
    returns = episodes.returns()
    return {
        "digest": hashes,
        "return": [None] * len(episodes) if returns is None else returns.tolist(),
        "first_step": _row_hashes(episodes, episodes.starts),
        "last_step": _row_hashes(episodes, episodes.starts + episodes.lengths - 1),
    }


def _row_hashes(episodes: Episodes, rows: Ints) -> list[int]:
    """A hash of the numbers in each of these rows. Release 0.1.0 needs them to write to a store."""
    names = [
        name
        for name, field in episodes.signature.fields.items()
        if name not in FLAGS and field.kind is Kind.NUMBERS
    ]
    pieces = [episodes.data[name][rows].reshape(len(rows), -1).view(np.uint8) for name in names]
    data = np.concatenate([np.empty((len(rows), 0), np.uint8), *pieces], axis=1)
    return list(map(xxhash.xxh3_64_intdigest, data))
