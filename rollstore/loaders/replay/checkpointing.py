"""Checkpointing a buffer: its episodes become a version of a store, and the rest a small table."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rollstore.episode import ENDINGS, Episodes, Ints, groups_of, is_core
from rollstore.errors import StoreError, UsageError
from rollstore.loaders.kernels import find
from rollstore.loaders.replay.episode_table import Entries
from rollstore.loaders.replay.state import BufferState
from rollstore.loaders.tensors import swap_arrays_and_tensors
from rollstore.recipe import Recipe
from rollstore.storage.backends import open_backend
from rollstore.storage.backends.base import Backend
from rollstore.storage.catalog.buffer_state import state_to_table
from rollstore.storage.catalog.digests import content_columns, digests
from rollstore.storage.catalog.splits import split_key, splits
from rollstore.storage.catalog.tables import BUFFER, as_rows, place_columns
from rollstore.storage.commit import Change, commit
from rollstore.storage.manifest import CatalogFile
from rollstore.storage.parts.part import PartInfo
from rollstore.storage.parts.writer import EpisodeWriter
from rollstore.storage.snapshot import Snapshot, writer_lease

# Episodes are written in blocks of about this size, which bounds the extra memory.
_BLOCK_BYTES = 16 << 20
_SOURCE = "(buffer)"

LoaderStates = Any  # None, a loader's state, or a list or dict of states.


class LastCheckpoint(NamedTuple):
    """A buffer's last checkpoint in one store."""

    files: list[CatalogFile]  # Of its table `buffer`, which `compact` and `repair` leave alone.
    entries: Entries


class Checkpointer:
    """Writes a buffer's checkpoints, and remembers the last so as to write only what changed."""

    def __init__(self) -> None:
        self.saved: dict[str, LastCheckpoint] = {}  # By store id.

    def save(self, state: BufferState, path: str | os.PathLike[str], loader: LoaderStates) -> int:
        with writer_lease(backend := open_backend(path), of_buffer=True):
            return self._commit(state, Snapshot.head(backend, of_buffer=True), loader)

    def _commit(self, state: BufferState, head: Snapshot, loader: LoaderStates) -> int:
        last = self.saved.get(head.manifest.store_id)
        if head.manifest.version and last is None:
            raise UsageError(
                f"{head.backend.location} holds the checkpoints of another buffer. Go on from "
                "those with ReplayBuffer.restore, or choose a new folder."
            )
        entries = state.view().entries
        old, same = np.zeros(len(entries.id), np.int64), np.zeros(len(entries.id), bool)
        if last and last.files == head.manifest.catalog.get(BUFFER) and len(last.entries.id):
            old, same = find(last.entries.id, entries.id)
            for name in ("length", "origin", "ending"):
                same &= getattr(last.entries, name)[old] == getattr(entries, name)

        added, parts = _write(state, np.flatnonzero(~same), head.backend)
        rest = state_to_table(
            {**state.checkpoint_state(), "loader": swap_arrays_and_tensors(loader)}
        )

        def change_of(newest: Snapshot) -> Change:
            if newest.manifest.catalog.get(BUFFER) != head.manifest.catalog.get(BUFFER):
                raise StoreError(
                    f"Another process wrote to {head.backend.location} at the same time, so this "
                    "checkpoint was not made. Give each buffer a folder of its own."
                )
            kept = newest.table("episodes").take(old[same])
            return Change(
                operation="checkpoint",
                schema={name: field for name, field in state.fields.items() if is_core(name)},
                recipe={},
                next_episode_id=max(state.contents.next_id, head.manifest.next_episode_id),
                append={"episodes": pa.concat_tables([kept, *added]).sort_by("id"), BUFFER: rest},
                parts=[*newest.parts.values(), *parts],
                catalog={},
            )

        manifest = commit(head, change_of, parts).after.manifest
        self.saved[manifest.store_id] = LastCheckpoint(manifest.catalog[BUFFER], entries)
        return manifest.version


def _write(
    state: BufferState, chosen: Ints, backend: Backend
) -> tuple[list[pa.Table], list[PartInfo]]:
    """Write the episodes at these positions, and give their rows of the catalog."""
    entries, rule = state.view().entries, Recipe().split
    tables = []
    with EpisodeWriter(backend) as writer:
        for block, episodes in _blocks(state, chosen):
            hashes = digests(episodes)
            keys = list(map(split_key, hashes))
            columns = {
                **place_columns(writer.append(episodes)),
                **content_columns(episodes, hashes),
                "id": entries.id[block],
                "ending": np.take(ENDINGS, entries.ending[block]),
                "split": splits(keys, rule.fractions, rule.salt),
                "split_key": keys,
                "source": [_SOURCE] * len(block),
                "source_row": entries.origin[block],
            }
            tables.append(as_rows(columns, "episodes"))
    return tables, writer.parts


def _blocks(state: BufferState, chosen: Ints) -> Iterator[tuple[Ints, Episodes]]:
    """The episodes at these positions, in blocks of bounded size that have the same finals."""
    view, pool = state.view(), state.contents.pool
    for finals in np.unique(view.entries.finals[chosen]).tolist():
        alike = chosen[view.entries.finals[chosen] == finals]
        for group in groups_of(view.lengths[alike] * pool.row_bytes, _BLOCK_BYTES):
            block = alike[group]
            rows, last = view.rows(block), view.final_rows(block)
            data = {name: pool.read(name, rows) for name in pool.fields}
            final = {name: pool.read(name, last) for name in state.contents.finals[finals]}
            yield block, Episodes(view.lengths[block], data, final, pool.fields)
