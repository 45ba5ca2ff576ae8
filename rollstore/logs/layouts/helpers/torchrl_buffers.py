"""TorchRL's replay buffers: a buffer, its storage, their `state_dict`s, or an HDF5 checkpoint.

A storage is a ring. It counts its steps in `_len`, and the buffer's writer has the `_cursor`. Rows
that were never written hold whatever was in memory.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rollstore.episode import Ints, Values
from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, Array, Computed, any_in_row, unrolled
from rollstore.logs.compare import rows_differ
from rollstore.logs.findings import Findings
from rollstore.logs.layouts import episode_list, flat, groups, step_list, vector
from rollstore.logs.layouts.helpers.columns import as_text, flatten
from rollstore.logs.layouts.helpers.roles import names_steps, roles_of
from rollstore.logs.layouts.helpers.tape import Tape, lead_array, twin_arrays
from rollstore.logs.layouts.helpers.write_pointer import Written, leave_out_bookkeeping
from rollstore.logs.tree import Tree, natural_key
from rollstore.recipe import Recipe

_DONE = "next.done"
_SLOT = "index"  # Where in the ring a step lies.
_TRAJECTORY = "collector.traj_ids"
_REAL = "collector.mask"  # With `split_trajs`, each row is a trajectory and its padding.
_SAMPLE = 16  # This many rows show along which axis steps follow each other.


def recognises(node: Tree, recipe: Recipe) -> str | None:
    if _is_checkpoint(node):
        return "it is a checkpoint of a TorchRL storage, with a group for each trajectory"
    storage = _storage(node)
    items = storage.get("_storage")
    listed = isinstance(items, list) and (storage is not node or "max_size" in storage)
    counted = _number(storage, "len") is not None
    first = items[0] if isinstance(items, list) and items else items
    if (listed or counted) and isinstance(first, dict) and names_steps(_steps(first), recipe):
        return "it is a TorchRL buffer, with its steps in '_storage'"
    return None


def read(node: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    """The written steps, oldest first."""
    if _is_checkpoint(node):
        return _read_checkpoint(node, recipe, findings)
    leave_out_bookkeeping((as_text(key) for key in node if key != "_storage"), findings)
    storage, writer = _storage(node), _writer(node)
    if isinstance(items := storage["_storage"], list):
        cursor = _number(writer, "cursor") or 0
        items = [_steps(item) for item in items[cursor:] + items[:cursor]]
        layout = step_list if step_list.recognises(items, recipe) else episode_list
        wrapped = 0 < cursor < len(items) and layout is step_list
        return [replace(tape, wrapped=wrapped) for tape in layout.read(items, recipe, findings)]

    log = flatten(_steps(items))
    capacity = len(lead_array(log, roles_of(log, recipe)))
    done = log.get(_DONE)
    beside = done.shape[1:-1] if isinstance(done, ARRAYS) and not recipe.read.multi_agent else ()
    if len(beside) > 1:
        raise SourceError("Its steps lie along three axes or more. Give its storage one or two.")
    width = beside[0] if beside else 1
    by_time = bool(beside) and _counts_steps(storage, writer, capacity, width)
    ring = _written(storage, writer, capacity, width if by_time else 1, findings)
    findings.skip_padding((capacity - ring.steps) * width)
    own: dict[str, Any] = {k: ring.of(v) if isinstance(v, ARRAYS) else v for k, v in log.items()}
    if by_time or (beside and _REAL not in own and _rows_follow_in_time(own, recipe)):
        return [replace(t, wrapped=ring.wrapped) for t in vector.read(own, recipe, findings)]
    if beside:
        own = {k: unrolled(v) if isinstance(v, ARRAYS) else v for k, v in own.items()}
    if (order := _by_trajectory(own)) is not None:
        findings.skip_padding(len(own[_TRAJECTORY]) - len(order))
        own = {k: _reordered(v[:], order) if isinstance(v, ARRAYS) else v for k, v in own.items()}
        if recipe.roles.episode_id is None:
            recipe = recipe.changed("roles", episode_id=_TRAJECTORY)
    return [replace(tape, wrapped=ring.wrapped) for tape in flat.read(own, recipe, findings)]


def stored_steps(node: Tree) -> Tree:
    """The dict in a buffer's storage, whose keys are those that a recipe names. Else the node."""
    items = _storage(node).get("_storage") if isinstance(node, dict) else None
    return items if isinstance(items, dict) else node


def _storage(node: Mapping[Any, Tree]) -> Mapping[Any, Tree]:
    """A buffer's storage, or the node itself if it may be one."""
    inner = node.get("_storage")
    return inner if "_writer" in node and isinstance(inner, dict) else node


def _writer(node: Mapping[Any, Tree]) -> Mapping[Any, Tree]:
    """The writer of a buffer, or of the buffer that a pickled storage took along."""
    attached = node.get("_attached_entities_list")
    owners = [node, *(attached if isinstance(attached, list) else ())]
    writers = (owner.get("_writer") for owner in owners if isinstance(owner, dict))
    return next((writer for writer in writers if isinstance(writer, dict)), {})


def _number(owner: Mapping[Any, Tree], name: str) -> int | None:
    """A counter. It is `_len` in a `state_dict`, and `len__context` in a pickled object."""
    values = (owner.get(key) for key in (f"_{name}", f"{name}__context"))
    return next((int(value) for value in values if isinstance(value, int | np.integer)), None)


def _steps(tensordict: Tree) -> Tree:
    """A TensorDict without the place of its steps in the ring, or its own `__batch_size`."""
    if not isinstance(tensordict, dict):
        return tensordict
    return {
        key: _steps(value) if key in ("next", "collector") else value
        for key, value in tensordict.items()
        if key != _SLOT and not as_text(key).startswith("__")
    }


def _counts_steps(
    storage: Mapping[Any, Tree], writer: Mapping[Any, Tree], capacity: int, width: int
) -> bool:
    """Whether `_len` counts steps, as with `ndim=2`, and not rows of `width` steps each."""
    if isinstance(ndim := storage.get("ndim"), int):
        return ndim > 1
    length, cursor = _number(storage, "len") or 0, _number(writer, "cursor")
    if width == 1 or length > capacity:
        return True
    if length % width or (cursor is not None and length != cursor * width):
        return False
    if cursor is not None and length < capacity:
        return True
    if (writes := _number(writer, "write_count")) is not None:
        return writes < capacity
    raise SourceError(
        f"Its rows have {width} steps each, and nothing shows whether its '_len' counts rows or "
        "steps. Save the whole buffer, with torch.save(buffer.state_dict(), path). If you did, add "
        "a batch to it first."
    )


def _written(
    storage: Mapping[Any, Tree],
    writer: Mapping[Any, Tree],
    capacity: int,
    per_row: int,
    findings: Findings,
) -> Written:
    rows, cursor = (_number(storage, "len") or 0) // per_row, _number(writer, "cursor")
    if not 0 < rows <= capacity:
        raise SourceError(
            f"Its '_len' says that {rows:,} of its {capacity:,} rows were written. Leave it out, "
            "or save the buffer again."
        )
    if rows == capacity and cursor is None:
        findings.warn(
            "It is a full storage without its writer's cursor, and was read from its first row. If "
            "it had wrapped around, some of its episodes are in pieces. Save the whole buffer, "
            "with torch.save(buffer.state_dict(), path)."
        )
    oldest = (cursor or 0) % capacity if rows == capacity else 0
    return Written(start=0, stop=capacity, oldest=oldest, steps=rows)


def _rows_follow_in_time(log: Mapping[str, Any], recipe: Recipe) -> bool:
    """Whether each row has one step of several environments, and not several steps of one."""
    goes_on = ~log[_DONE][:_SAMPLE][..., 0].astype(bool)
    for now, then in twin_arrays(log, roles_of(log, recipe)):
        now, then = now[:_SAMPLE], then[:_SAMPLE]
        down = rows_differ(then[:-1][goes_on[:-1]], now[1:][goes_on[:-1]])
        across = rows_differ(then[:, :-1][goes_on[:, :-1]], now[:, 1:][goes_on[:, :-1]])
        if across.any() and not down.any():
            return True
        if not across.any() and (down.any() or len(now) == 1):
            return False
    raise SourceError(
        "Its rows have several steps each, and nothing shows which axis is time. Save its steps "
        "one trajectory after another, in a buffer with one step in each row."
    )


def _by_trajectory(log: Mapping[str, Any]) -> Ints | None:
    """The real rows, a trajectory at a time. None if they all are, and flags part them already.

    A collector's flattened batches hold a stretch of each environment in turn.
    """
    ids, done = log.get(_TRAJECTORY), log.get(_DONE)
    if not (isinstance(ids, ARRAYS) and ids.ndim == 1 and isinstance(done, ARRAYS)):
        return None
    ids = ids[:]
    mask = log.get(_REAL)
    rows = np.flatnonzero(any_in_row(mask[:])) if isinstance(mask, ARRAYS) else np.arange(len(ids))
    if len(rows) == len(ids) and not ((ids[1:] != ids[:-1]) & ~any_in_row(done[:-1])).any():
        return None
    _, first_rows, numbers = np.unique(ids[rows], return_index=True, return_inverse=True)
    return rows[np.argsort(first_rows[numbers], kind="stable")]


def _reordered(array: Values, order: Ints) -> Array:
    shape = (len(order), *array.shape[1:])
    return Computed(shape, array.dtype, lambda start, stop: array[order[start:stop]])


def _is_checkpoint(node: Mapping[Any, Tree]) -> bool:
    counters = (node.get(key) for key in ("_len", "shift", "is_full"))
    return all(isinstance(each, int | np.integer | np.bool_) for each in counters)


def _read_checkpoint(node: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    """Its groups hold the whole ring of each environment in turn, unwritten rows and all."""
    names = sorted((name for name in node if isinstance(node[name], dict)), key=natural_key)
    leave_out_bookkeeping((key for key in node if key not in names), findings)
    counts = [len(node[name].get("done", ())) for name in names]
    shape = node.get("_storage_shape")
    capacity = int(shape[:1][0]) if isinstance(shape, ARRAYS) and len(shape) else sum(counts)
    starts = np.cumsum([0, *counts[:-1]]) % max(capacity, 1)
    written = (starts < node["shift"]) | bool(node["is_full"])
    findings.skip_padding(int(np.sum(counts, where=~written)))
    kept = {name: _steps(node[name]) for name, real in zip(names, written, strict=False) if real}
    tapes = groups.read(kept, recipe, findings)
    return [replace(tape, wrapped=bool(node["is_full"])) for tape in tapes]
