"""DreamerV3's replay: a folder of NPZ chunks, each named `time-id-successor-length.npz`.

Each environment writes a chain of chunks, and its episodes run on from one into the next. Only the
names say which chunk follows which, and how many of its rows were written.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rollstore.episode import Values
from rollstore.logs.arrays import ARRAYS, Array, Computed, row_bytes
from rollstore.logs.containers import npz
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import CorruptError, NotALogError, Shards, Tree, refusing

_NAME = re.compile(r"(\d{8}T\d{6}(?:F\d+)?)-([^\W_]+)-([^\W_]+)-(\d{1,12})\.npz", re.ASCII)
_ID_LENGTH = 22
_LARGEST_HELD = 16 << 10  # In bytes. Flags and rewards are smaller, and are read many times.
_CHUNKS_HELD = 2  # A block of rows may begin in one chunk and end in the next.


class _Chunk(NamedTuple):
    time: str
    id: str
    successor: str  # All zeros in a chunk that was saved before it had one.
    length: int
    name: str


def is_chunk_name(path: str) -> bool:
    return _NAME.fullmatch(path.rpartition("/")[2]) is not None


def chunk_names(names: Iterable[str]) -> list[str]:
    """Those of a folder's files that are chunks.

    Other programs put a task or a seed in names of this shape, so some name must prove it.
    """
    chunks = _parsed(names)
    ids = {chunk.id for chunk in chunks}

    def is_proof(chunk: _Chunk) -> bool:
        linked = chunk.successor != chunk.id and chunk.successor in ids
        is_counter = chunk.successor.isdigit()  # Counters meet by chance.
        return (linked and not is_counter) or len(chunk.id) == len(chunk.successor) == _ID_LENGTH

    return [chunk.name for chunk in chunks] if any(map(is_proof, chunks)) else []


def recognises(path: Path, head: bytes) -> bool:
    return npz.recognises(path, head) and bool(chunk_names([path.name]))


def members(folder: Path) -> list[Path]:
    return [folder / name for name in chunk_names(os.listdir(folder))]


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    """The chunks, one chain after another. A replay has thousands, so none is kept open."""
    folder, files = (path, members(path)) if path.is_dir() else (path.parent, [path])
    reader = _Reader(folder, allowance)
    shards = Shards([], [], writer="dreamer")
    trees: dict[str, dict[str, Tree]] = {}
    chosen: dict[str, _Chunk] = {}
    # A chunk is saved again as it fills. Its longest copy that can be read has the others' rows.
    chunks = _parsed(file.name for file in files)
    for chunk in sorted(chunks, key=lambda c: (c.length, c.successor), reverse=True):
        if chunk.id not in chosen:
            try:
                trees[chunk.name] = reader.tree(chunk)
                chosen[chunk.id] = chunk
            except CorruptError as error:
                shards.broken[chunk.name] = " ".join(str(error.__cause__).split())
    for chain in _chains(sorted(chosen.values())):
        shards.names.extend(chunk.name for chunk in chain)
        shards.continuing.update(chunk.name for chunk in chain[1:])
    shards.names.extend(sorted(shards.broken))
    shards.trees.extend(trees.get(name, {}) for name in shards.names)
    yield shards


def _parsed(names: Iterable[str]) -> list[_Chunk]:
    matches = filter(None, map(_NAME.fullmatch, names))
    return sorted(_Chunk(m[1], m[2], m[3], int(m[4]), m[0]) for m in matches)


def _chains(chunks: list[_Chunk]) -> Iterator[list[_Chunk]]:
    """The runs of chunks in which each names the next. Every chunk is in one."""
    by_id = {chunk.id: chunk for chunk in chunks}
    successors = {chunk.successor for chunk in chunks}
    unused = set(chunks)
    for head in sorted(chunks, key=lambda chunk: chunk.id in successors):
        chain, chunk = [], head
        while chunk in unused:
            unused.remove(chunk)
            chain.append(chunk)
            chunk = by_id.get(chunk.successor, chunk)
        if chain:
            yield chain


class _Reader:
    """Gives a chunk's written rows, opening its file again whenever they are needed."""

    def __init__(self, folder: Path, allowance: Allowance) -> None:
        self._folder, self._allowance = folder, allowance
        self._loaders: dict[str, Callable[[_Chunk], Values]] = {}  # By key, each with its cache.

    def tree(self, chunk: _Chunk) -> dict[str, Tree]:
        with self._opened(chunk) as tree:
            return {key: self._written(chunk, key, value) for key, value in tree.items()}

    def _written(self, chunk: _Chunk, key: str, value: Tree) -> Tree:
        if not (isinstance(value, ARRAYS) and value.ndim):
            return value.copy() if isinstance(value, np.ndarray) else value
        if len(value) < chunk.length:
            raise ValueError(f"'{key}' has {len(value):,} of its {chunk.length:,} rows")
        if value.dtype.kind not in "biufc" or row_bytes(value) * chunk.length <= _LARGEST_HELD:
            return np.array(value[: chunk.length])
        if self._allowance.careful:
            value[:]  # Decoding it checks its CRC.
        return self._lazy(chunk, key, value)

    def _lazy(self, chunk: _Chunk, key: str, array: Array) -> Array:
        if key not in self._loaders:
            self._loaders[key] = lru_cache(_CHUNKS_HELD)(partial(self._load, key))
        load, shape = self._loaders[key], (chunk.length, *array.shape[1:])
        # Rows are copied, because a view of a mapped file keeps that file open.
        return Computed(shape, array.dtype, lambda start, stop: load(chunk)[start:stop].copy())

    def _load(self, key: str, chunk: _Chunk) -> Values:
        with self._opened(chunk) as tree:
            return np.asarray(tree[key][:])

    @contextmanager
    def _opened(self, chunk: _Chunk) -> Iterator[dict[str, Tree]]:
        with (
            refusing(f"Its file '{chunk.name}'", NotALogError, ValueError, KeyError),
            npz.open_tree(self._folder / chunk.name, self._allowance) as tree,
        ):
            if not isinstance(tree, dict):
                raise ValueError("its arrays have no names")
            yield tree
