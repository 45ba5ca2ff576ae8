"""Hashes of what happened in an episode, whatever it is annotated with.

A *take* is an episode as a log gave it, before `cut.max_length` made pieces of it. The catalog has
three hashes for each: of all its recorded steps, of the first and of the last.
"""

from itertools import repeat

import numpy as np
import xxhash
from numpy.typing import NDArray

from rollstore.episode import FLAGS, Bools, Episodes, Field, Ints, Schema, Values, under
from rollstore.storage.catalog.digests import value_bytes

Hashes = NDArray[np.uint64]

# Columns that only count rows, episodes or tasks, and change when a dataset is renumbered.
BOOKKEEPING = ("index", "episode_index", "frame_index", "task_index")


def recorded_fields(fields: Schema) -> list[str]:
    """The fields that say what happened. All the others are annotations.

    Actions alone repeat by chance, so without an observation any field may be the state.
    """
    if any(under(name, "observation") for name in fields):
        return [name for name in fields if under(name, "observation") or under(name, "action")]
    rest = [name for name in fields if name not in (*FLAGS, *BOOKKEEPING)]
    return [name for name in rest if not under(name, "reward")] or rest


def span_hashes(name: str, field: Field, values: Values, edges: Ints) -> Hashes:
    """A hash of a field's rows from each edge to the next. Those of several fields are added."""
    data, offsets = value_bytes(values, field, edges)
    spans = map(data.__getitem__, map(slice, offsets, offsets[1:]))
    hashes = map(xxhash.xxh3_64_intdigest, spans, repeat(_seed(name)))
    return np.fromiter(hashes, np.uint64, len(edges) - 1)


def step_hashes(episodes: Episodes, rows: Ints) -> Hashes:
    """A hash of what was recorded in each of these rows."""
    fields, total = episodes.signature.fields, np.zeros(len(rows), np.uint64)
    for name in recorded_fields(fields):
        values = episodes.data[name][rows]
        total += span_hashes(name, fields[name], values, np.arange(len(rows) + 1))
    return total


class TakeHasher:
    """Hashes takes whose pieces arrive in order, a block of them at a time."""

    def __init__(self) -> None:
        self._states: dict[str, xxhash.xxh3_64] = {}
        self._so_far: list[Hashes] = []  # For each piece: its take's hash up to the piece's end.
        self._firsts: list[Hashes] = []
        self._lasts: list[Hashes] = []
        self._continues: list[Bools] = []

    def add(self, pieces: Episodes, continues: Bools | None = None) -> None:
        """`continues` marks the pieces that go on from the one before. None: no take is cut."""
        fields, edges = pieces.signature.fields, np.append(pieces.starts, pieces.lengths.sum())
        total = np.zeros(len(pieces), np.uint64)
        for name in recorded_fields(fields):
            if continues is None:
                total += span_hashes(name, fields[name], pieces.data[name], edges)
            else:
                data, offsets = value_bytes(pieces.data[name], fields[name], edges)
                total += self._running(name, data, offsets, continues)
        self._so_far.append(total)
        self._firsts.append(step_hashes(pieces, edges[:-1]))
        self._lasts.append(step_hashes(pieces, edges[1:] - 1))
        self._continues.append(np.zeros(len(pieces), bool) if continues is None else continues)

    def columns(self) -> dict[str, Hashes]:
        """The catalog's hashes, with a row for each piece."""
        none = np.zeros(0, np.uint64)
        opens = ~np.concatenate([np.zeros(0, bool), *self._continues])
        firsts, take = np.flatnonzero(opens), np.cumsum(opens) - 1
        lasts = np.append(firsts[1:], len(opens)) - 1
        return {
            "take_hash": np.concatenate([none, *self._so_far])[lasts[take]],
            "take_first": np.concatenate([none, *self._firsts])[firsts[take]],
            "take_last": np.concatenate([none, *self._lasts])[lasts[take]],
        }

    def _running(self, name: str, data: memoryview, offsets: list[int], continues: Bools) -> Hashes:
        hashes = np.empty(len(continues), np.uint64)
        for i, goes_on in enumerate(continues.tolist()):
            if not goes_on:
                self._states[name] = xxhash.xxh3_64(seed=_seed(name))
            self._states[name].update(data[offsets[i] : offsets[i + 1]])
            hashes[i] = self._states[name].intdigest()
        return hashes


def uncut_hashes(episodes: Episodes) -> dict[str, Hashes]:
    """The catalog's hashes for episodes that are each a whole take."""
    hasher = TakeHasher()
    hasher.add(episodes)
    return hasher.columns()


def _seed(name: str) -> int:
    return xxhash.xxh3_64_intdigest(name.encode())
