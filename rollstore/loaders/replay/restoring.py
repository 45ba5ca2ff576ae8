"""Filling a buffer from a store, or from its own checkpoint."""

import os
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from rollstore.episode import (
    FLAGS,
    NEXT,
    Bools,
    Schema,
    groups_of,
    ranges,
    schema_from_json,
    step_bytes,
)
from rollstore.errors import UsageError
from rollstore.loaders.fields.output import Available
from rollstore.loaders.replay.capacity import Capacity, Usage
from rollstore.loaders.replay.checkpointing import Checkpointer, LastCheckpoint, LoaderStates
from rollstore.loaders.replay.state import BufferState
from rollstore.loaders.sources.store import StoreSource
from rollstore.loaders.tensors import swap_arrays_and_tensors
from rollstore.steps import Steps
from rollstore.storage.catalog.buffer_state import state_from_table
from rollstore.storage.catalog.tables import BUFFER
from rollstore.storage.selection import Selection
from rollstore.storage.store import Store, open_store, selection_of

# Episodes are decoded in blocks of about this size, which bounds the extra memory.
_BLOCK_BYTES = 16 << 20


class Restored(NamedTuple):
    state: BufferState
    checkpointer: Checkpointer
    loader_state: LoaderStates


class _EmptyEpisode(NamedTuple):
    """An open episode whose steps a ring has all overwritten. A store has no row for it."""

    id: int
    origin: int


def fill_from_store(state: BufferState, store: Store, names: Sequence[str] | None) -> None:
    """Put a store's episodes into an empty buffer, or the newest of them that fit."""
    if not isinstance(store, Store) or not len(store):
        raise UsageError(f"A store with episodes is needed, not {store!r}. Use rollstore.open.")
    selection = selection_of(store)
    available = Available([StoreSource(selection)])
    names = list(available.numeric) if names is None else available.expand_all(names)
    twins = [NEXT + name for name in names if available.knows(NEXT + name)]
    names = sorted(available.expand_all([*names, *twins, *FLAGS]))
    state.reset({name: available.numeric[name] for name in names}, next_id=0)

    lengths, row_bytes = selection.lengths, state.contents.pool.row_bytes
    rows = lengths + np.any([selection.has_final(name) for name in state.fields], axis=0)
    # What the newest episode would use, then the newest two, and so on.
    newest = np.cumsum(np.stack([np.ones_like(rows), lengths, rows], axis=1)[::-1], axis=0)
    count = sum(state.capacity.holds(Usage(*usage), row_bytes) for usage in newest.tolist())
    if not count:
        raise state.contents.too_long(int(lengths[-1]))
    if count < len(store):
        warnings.warn(
            f"The buffer's capacity of {state.capacity} holds only the newest {count:,} of "
            f"{len(store):,} episodes.",
            stacklevel=3,
        )
    kept = selection.narrow(np.arange(len(store) - count, len(store)))
    for episode_id, ending, steps in _episodes(kept, state.fields):
        state.insert(episode_id, steps, "unknown" if ending == "unfinished" else ending)
    state.contents.episode_table.held["next_id"] = selection.snapshot.manifest.next_episode_id


def restore_state(
    path: str | os.PathLike[str], version: int | str | None, device: torch.device
) -> Restored:
    """Read a checkpoint: the buffer's state, its checkpointer, and the saved loader state."""
    selection = selection_of(open_store(path, version))
    manifest = selection.snapshot.manifest
    if BUFFER not in manifest.catalog:
        raise UsageError(
            f"The store at {path} is not a buffer's checkpoint. To start from its episodes, use "
            "ReplayBuffer.from_store."
        )
    saved = state_from_table(selection.snapshot.table(BUFFER))
    state = BufferState(Capacity(*saved["capacity"]), saved["ring"], device)
    state.reset(schema_from_json(saved["fields"]), next_id=0)
    table, origins = state.contents.episode_table, selection.ints("source_row").tolist()
    empty = sorted(
        _EmptyEpisode(each["id"], each["origin"]) for each in saved["open"] if not each["length"]
    )
    for (episode_id, ending, steps), origin in zip(
        _episodes(selection, state.fields), origins, strict=True
    ):
        while empty and empty[0].id < episode_id:
            table.begin(*empty.pop(0))
        state.insert(episode_id, steps, ending, origin)
    for each in empty:
        table.begin(*each)
    if state.ring:
        table.set_arrivals(np.cumsum(saved["arrivals"]))
    state.open_episodes = {each["env"]: each["id"] for each in saved["open"]}
    table.held["next_id"] = saved["next_id"]
    checkpointer = Checkpointer()
    checkpointer.saved[manifest.store_id] = LastCheckpoint(
        manifest.catalog[BUFFER], state.view().entries
    )
    return Restored(state, checkpointer, swap_arrays_and_tensors(saved["loader"]))


def _episodes(selection: Selection, fields: Schema) -> Iterator[tuple[int, str, Steps]]:
    """Yield each episode's id, ending and steps.

    Many are decoded at once, because short ones share their chunks.
    """
    if not len(selection.ids):
        return
    lengths, ids = selection.lengths, selection.ids.tolist()
    endings = selection.column("ending").to_pylist()
    known: dict[str, Bools] = {name: selection.has_final(name) for name in fields}
    steps = {name: selection.rows(name) for name in fields}
    finals = {name: selection.rows(name, final=True) for name in fields if known[name].any()}
    for group in groups_of(lengths * step_bytes(fields), _BLOCK_BYTES):
        stops = np.cumsum(lengths[group])[:-1]
        data = {
            name: np.split(rows.take(ranges(firsts[group], lengths[group])), stops)
            for name, (rows, firsts) in steps.items()
        }
        last = {n: iter(rows.take(at[group][known[n][group]])) for n, (rows, at) in finals.items()}
        for place, episode in enumerate(range(group.start, group.stop)):
            final = {name: next(rows)[None] for name, rows in last.items() if known[name][episode]}
            yield ids[episode], endings[episode], Steps({n: data[n][place] for n in data}, final)
