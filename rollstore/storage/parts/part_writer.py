"""Writing one part for `EpisodeWriter`, in memory that does not grow with its size."""

import json
import re
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from itertools import count, repeat
from typing import Any

import numpy as np

from rollstore.episode import Episodes, Field, Signature, Values
from rollstore.parallel import aside, in_shares
from rollstore.storage.backends.base import Backend
from rollstore.storage.backends.checksums import Seal, write_sealed
from rollstore.storage.parts.part import (
    EPISODE_ENDS,
    GROUPS,
    PartInfo,
    Place,
    array_name,
    clips_name,
    part_key,
)
from rollstore.storage.parts.stored_camera import CLIP_BYTES, FRAME_ROW, ClipWriter
from rollstore.storage.parts.zarr_array import ZarrArray, chunking

# An object this large is flushed in the background, while we compress.
_EARLY_FLUSH_BYTES = 4 << 20
_GROUP = {"zarr_format": 3, "node_type": "group"}


class PartWriter:
    """Appends episodes to a new part. No reader sees it until a commit lists it."""

    def __init__(self, backend: Backend, signature: Signature) -> None:
        self.name = uuid.uuid4().hex
        self._backend = backend
        self._signature = signature
        self._objects: dict[str, Seal] = {}
        self._episodes = self._rows = self._row_bytes = 0
        self._flushes: list[Future[None]] = []
        nodes = _node_names(list(signature.fields))
        self._arrays = {EPISODE_ENDS: _ArrayWriter(EPISODE_ENDS, Field("int64", ()), self._put)}
        for final, names in ((False, signature.fields), (True, signature.finals)):
            for name in names:
                field = FRAME_ROW if name in signature.cameras else signature.fields[name]
                writer = _ArrayWriter(array_name(nodes[name], final), field, self._put)
                self._arrays[array_name(name, final)] = writer
        self._clips: dict[str, ClipWriter] = {}
        for name in signature.cameras:
            writer = _ArrayWriter(clips_name(nodes[name]), CLIP_BYTES, self._put)
            self._arrays[clips_name(name)], self._clips[name] = writer, ClipWriter(writer.append)

    @property
    def raw_bytes(self) -> int:
        """Its size before compression."""
        return self._row_bytes + sum(clips.size for clips in self._clips.values())

    def append(self, episodes: Episodes) -> list[Place]:
        offsets = self._rows + episodes.starts
        for final, fields in ((False, episodes.data), (True, episodes.final)):
            for name, values in fields.items():
                rows = self._clips[name].rows_of(values) if name in self._clips else values
                self._arrays[array_name(name, final)].append(rows)
                self._row_bytes += rows.nbytes
        self._arrays[EPISODE_ENDS].append(offsets + episodes.lengths)
        positions, lengths = count(self._episodes), episodes.lengths.tolist()
        places = list(map(Place, repeat(self.name), positions, offsets.tolist(), lengths))
        self._episodes += len(episodes)
        self._rows += int(episodes.lengths.sum())
        return places

    def close(self) -> PartInfo:
        """Write the metadata and the inventory, and make everything durable."""
        arrays = {}
        for name, writer in self._arrays.items():
            array = writer.close()
            self._put_json(f"{array.path}/zarr.json", array.metadata())
            arrays[name] = {
                "path": array.path,
                "dtype": array.field.dtype,
                "shape": [array.rows, *array.field.shape],
                "chunk_rows": array.chunk_rows,
                "shard_chunks": array.shard_chunks,
            }
        for group in (*GROUPS, *(["clips"] if self._clips else [])):
            self._put_json(f"{group}/zarr.json", _GROUP)
        objects = {key: seal._asdict() for key, seal in self._objects.items()}
        inventory = {"arrays": arrays, "objects": objects}
        self._put_json("zarr.json", {**_GROUP, "attributes": {"rollstore": inventory}})
        for flush in self._flushes:  # A second fsync would not report the first one's error.
            flush.result()
        self._backend.flush(f"{part_key(self.name)}/{key}" for key in self._objects)
        return PartInfo(
            name=self.name,
            signature=self._signature,
            episodes=self._episodes,
            rows=self._rows,
            stored_bytes=sum(seal.size for seal in self._objects.values()),
            inventory=self._objects["zarr.json"],
        )

    def _put(self, key: str, pieces: Sequence[bytes]) -> None:
        self._objects[key] = write_sealed(self._backend, f"{part_key(self.name)}/{key}", pieces)
        if self._objects[key].size >= _EARLY_FLUSH_BYTES:
            self._flushes.append(
                aside(partial(self._backend.flush, [f"{part_key(self.name)}/{key}"]))
            )

    def _put_json(self, key: str, document: dict[str, Any]) -> None:
        self._put(key, [json.dumps(document).encode()])


class _ArrayWriter:
    """Writes one array, holding at most one chunk of raw rows and two shards of encoded chunks."""

    def __init__(self, path: str, field: Field, put: Callable[[str, list[bytes]], None]) -> None:
        self._array = ZarrArray(path, field, 0, *chunking(field))
        self._put = put
        self._rows = self._shards = 0
        self._pending: list[Values] = []  # Rows that do not fill a chunk yet.
        self._chunks: list[bytes] = []

    def append(self, rows: Values) -> None:
        size = self._array.chunk_rows
        whole, total = [], rows.nbytes
        while len(rows):
            room = size - self._rows % size
            piece, rows = rows[:room], rows[room:]
            self._rows += len(piece)
            if len(piece) < room:
                self._pending.append(piece.copy())  # A view would keep its whole source alive.
            else:
                whole.append(np.concatenate([*self._pending, piece]) if self._pending else piece)
                self._pending = []
        for start in range(0, len(whole), self._array.shard_chunks):
            group = whole[start : start + self._array.shard_chunks]
            for share in in_shares(self._encode, group, total * len(group) // len(whole)):
                self._add(share)

    def close(self) -> ZarrArray:
        # An array smaller than one chunk or one shard gets a chunk or a shard of its own size.
        array = replace(self._array, rows=self._rows)
        array = replace(array, chunk_rows=min(array.chunk_rows, array.rows))
        self._array = replace(array, shard_chunks=min(array.shard_chunks, array.chunks))
        if self._pending:
            self._add(self._encode([np.concatenate(self._pending)]))
        if self._chunks:
            self._end_shard()
        return self._array

    def _encode(self, chunks: Sequence[Values]) -> list[bytes]:
        return [self._array.encode_chunk(rows) for rows in chunks]

    def _add(self, encoded: list[bytes]) -> None:
        for chunk in encoded:
            self._chunks.append(chunk)
            if len(self._chunks) == self._array.shard_chunks:
                self._end_shard()

    def _end_shard(self) -> None:
        index = self._array.encode_index([len(chunk) for chunk in self._chunks])
        self._put(self._array.shard_key(self._shards), [*self._chunks, index])
        self._shards += 1
        self._chunks = []


def _node_names(fields: list[str]) -> dict[str, str]:
    """The Zarr node name of each field: its own name, if every file system can hold that."""
    nodes: dict[str, str] = {}
    taken = {"zarr.json"}
    for number, name in enumerate(fields):
        node = re.sub(r"[^A-Za-z0-9_.-]", "-", name)[:100].strip("_.")
        if node != name or not node or node.lower() in taken:
            node += f"~{number}"
        taken.add(node.lower())
        nodes[name] = node
    return nodes
