"""`ReplayBuffer`: recent steps in memory, behind the same loaders as a store."""

import operator
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from rollstore.arguments import whole_number
from rollstore.episode import NEXT, Field, Ints, Values, shifted
from rollstore.errors import BoundsError, UsageError
from rollstore.loaders.replay.capacity import Capacity
from rollstore.loaders.replay.checkpointing import Checkpointer, LoaderStates
from rollstore.loaders.replay.contents import BufferContents
from rollstore.loaders.replay.incoming import Incoming
from rollstore.loaders.replay.restoring import fill_from_store, restore_state
from rollstore.loaders.replay.state import BufferState, Env
from rollstore.loaders.replay.view import BufferView
from rollstore.loaders.tensors import usable_device
from rollstore.steps import arrays_of, as_array, fragment, leaves, whole_episode
from rollstore.storage.selection import resolve_fields
from rollstore.storage.store import Store
from rollstore.units import counted


class _Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...


_Loaders = _Stateful | Sequence[_Stateful] | Mapping[str, _Stateful] | None


class ReplayBuffer:
    """Episodes in RAM or on a device, which `SegmentLoader` takes in place of a store.

    The first steps that are added fix the fields. Values are copied in, and copied out. A call that
    is refused changes nothing, and any method may be called from any thread.

    Args:
        capacity: A number of steps, a size such as "8G", a share of the memory such as "80%", or
            None for no bound. Memory grows by doubling up to it, except that a size or a share of
            a device is taken at the first step.
        unit: "episodes" makes an integer capacity count those.
        ring: Overwrite the oldest steps when full, rather than evict the oldest whole episodes.
        device: Where the steps are kept.
    """

    def __init__(
        self,
        capacity: int | str | None = None,
        *,
        unit: Literal["steps", "episodes"] = "steps",
        ring: bool = False,
        device: str | torch.device = "cpu",
    ) -> None:
        if ring and unit == "episodes":
            raise UsageError("A ring overwrites steps, so give its capacity in steps or bytes.")
        usable = usable_device(device)
        self._state = BufferState(Capacity.of(capacity, unit, usable), bool(ring), usable)
        self._lock = threading.RLock()
        self._checkpointer = Checkpointer()
        self.loader_state: LoaderStates = None
        """After `restore`, the state of what `checkpoint` got: a loader, a list or a dict."""

    @classmethod
    def from_store(
        cls,
        store: Store,
        capacity: int | str | None = None,
        *,
        fields: Sequence[str] | None = None,
        **options: Any,
    ) -> Self:
        """A buffer with a store's episodes under their ids. It warns if only the newest fit."""
        buffer = cls(capacity, **options)
        fill_from_store(buffer._state, store, fields)
        return buffer

    @classmethod
    def restore(
        cls,
        path: str | os.PathLike[str],
        version: int | str | None = None,
        *,
        device: str | torch.device = "cpu",
    ) -> Self:
        """The buffer as it was at its newest checkpoint, or at the one given."""
        buffer = cls()
        restored = restore_state(path, version, usable_device(device))
        buffer._state, buffer._checkpointer = restored.state, restored.checkpointer
        buffer.loader_state = restored.loader_state
        return buffer

    def checkpoint(self, path: str | os.PathLike[str], loader: _Loaders = None) -> int:
        """Commit the buffer, and a loader's state with it, as a version of the store at `path`.

        `loader` may also be a list of loaders, or a dict of them by name. Only episodes that
        changed since the last checkpoint are written. Returns the version.
        """
        with self._lock:
            states = None if loader is None else _states_of(loader)
            return self._checkpointer.save(self._state, path, states)

    def add(self, episode: Mapping[str, Any]) -> int:
        """Add a whole episode, and give its id.

        Each field has T rows. The last observation is either one more row, or the last row of
        `next_observation`.
        """
        with self._lock:
            fields = self._state.fields
            return self._state.add(whole_episode(self._arrays(episode), fields))

    def extend(self, steps: Mapping[str, Any], env: Env = 0) -> list[int]:
        """Add consecutive steps to an environment's open episode, and give the ids they went to.

        A step with `terminated` or `truncated` set ends the episode, and the next begins another.
        """
        with self._lock:
            fields = self._state.fields
            return self._state.extend(fragment(self._arrays(steps), fields), _env(env))

    def add_step(self, step: Mapping[str, Any], env: Env = 0) -> int:
        """`extend` by one step, whose values have no time axis."""
        with self._lock:
            state, env = self._state, _env(env)
            if type(step) is dict and (episode_id := state.add_known_step(step, env)) is not None:
                return episode_id
            named = list(leaves(step))
            if len(flat := dict(named)) == len(named) and flat.keys() != step.keys():
                return ReplayBuffer.add_step(self, flat, env)  # It was nested.
            arrays = arrays_of(named, state.fields, text=False)
            return state.add_step(
                flat, fragment({n: v[None] for n, v in arrays.items()}, state.fields), env
            )

    def add_steps(self, step: Mapping[str, Any], envs: Sequence[Env] | None = None) -> Ints:
        """Add one step of many environments, and give an array of the ids that they went to.

        Each value has a leading axis, whose row i is of environment i, or of `envs[i]`. The result
        is that of `add_step` for each row in turn. Tensors on the buffer's device stay there.
        """
        with self._lock:
            state = self._state
            device = None if state.contents.pool.on_host else state.device
            incoming = Incoming.of(step, state.fields, device)
            return state.add_steps(incoming, _envs(envs, incoming.steps.length))

    def end(self, env: Env | None = None) -> None:
        """End an environment's open episode where it stands, or every environment's."""
        with self._lock:
            for each in list(self._state.open_episodes) if env is None else [_env(env)]:
                self._state.end(each)

    def clear(self) -> None:
        """Drop every episode and free the memory. The fields stay, and no id is used again."""
        with self._lock:
            self._state.contents.pool.release()
            self._state.reset(self._state.fields, self._state.contents.next_id)

    @property
    def fields(self) -> dict[str, Field]:
        return dict(self._state.fields)

    @property
    def ids(self) -> list[int]:
        """The ids of the episodes that are held, oldest first."""
        with self._lock:
            return list(self._state.view().ids.tolist())

    @property
    def num_episodes(self) -> int:
        with self._lock:
            return self._state.contents.episode_table.episodes

    @property
    def num_steps(self) -> int:
        with self._lock:
            return self._state.contents.episode_table.steps

    @property
    def nbytes(self) -> int:
        """The size in bytes of the steps and final values that are held."""
        with self._lock:
            contents = self._state.contents
            return contents.episode_table.rows_used * contents.pool.row_bytes

    def read(self, episode_id: int, fields: Sequence[str] | None = None) -> dict[str, Values]:
        """One episode, as `Store.read` gives it."""
        with self._lock:
            contents = self._state.contents
            pool, table = contents.pool, contents.episode_table
            entry = table.get(whole_number("An episode id", episode_id, 0))
            if entry is None or not entry.length:
                raise UsageError(
                    f"{self!r} has no episode with id {episode_id!r}. It may have been evicted: "
                    "`buffer.ids` lists those that are held."
                )

            def read(name: str) -> Values:
                if name in pool.fields:
                    return pool.read(name, table.rows(entry))
                name = name.removeprefix(NEXT)
                known = name in contents.finals[entry.finals]
                final = pool.read(name, table.final_row(entry)) if known else None
                return shifted(pool.read(name, table.rows(entry)[1:]), final)

            names = resolve_fields(fields, pool.fields, "The buffer") if fields else pool.fields
            return {name: read(name) for name in names}

    def __len__(self) -> int:
        """The number of steps, because those are what an index counts."""
        return self.num_steps

    def __getitem__(self, index: int | slice | ArrayLike) -> dict[str, Values]:
        """Steps by position, with the episodes end to end and the oldest first."""
        with self._lock:
            count = len(self)
            if isinstance(index, slice):
                positions = np.arange(*index.indices(count))
            else:
                positions = as_array("The index", index)
                if positions.size and positions.dtype.kind not in "iu":
                    raise UsageError(
                        f"A buffer is indexed by integers or a slice, not by {index!r:.80}. For a "
                        "field of all steps, use buffer[:][name]."
                    )
                outside = positions[(positions < -count) | (positions >= count)]
                if len(outside):
                    raise BoundsError(
                        f"There is no step {outside[0]}: the buffer holds {count:,} steps."
                    )
            flat = positions.astype(np.int64).ravel() % max(count, 1)
            pool, rows = self._state.contents.pool, self._state.view().rows_at(flat)
            return {
                name: pool.read(name, rows).reshape(positions.shape + field.shape)
                for name, field in pool.fields.items()
            }

    def __repr__(self) -> str:
        return (
            f"<ReplayBuffer on {self._state.device}: {counted(self.num_episodes, 'episode')}, "
            f"{counted(self.num_steps, 'step')}, capacity {self._state.capacity}>"
        )

    def __reduce__(self) -> Any:
        raise UsageError(
            "A replay buffer lives in one process, and is not pickled. Save it with `checkpoint`, "
            "and share steps between processes through `rollstore.writer`."
        )

    def _arrays(self, given: Mapping[str, Any]) -> dict[str, Values]:
        return arrays_of(leaves(given), self._state.fields, text=False)


def lock_of(buffer: ReplayBuffer) -> threading.RLock:
    return buffer._lock


def contents_of(buffer: ReplayBuffer) -> BufferContents:
    return buffer._state.contents


def view_of(buffer: ReplayBuffer) -> BufferView:
    """The buffer as a source, which is one object until it changes. The caller holds the lock."""
    return buffer._state.view()


def _env(env: Env) -> Env:
    try:
        return env if isinstance(env, str) else operator.index(env)
    except TypeError:
        raise UsageError(f"env must be an integer or a name, not {env!r}.") from None


def _envs(envs: Sequence[Env] | None, rows: int) -> Sequence[Env]:
    if envs is None:
        return range(rows)
    listed = [] if isinstance(envs, str) or not isinstance(envs, Iterable) else list(envs)
    if not set(map(type, listed)) <= {int, str}:
        listed = list(map(_env, listed))
    if not len(listed) == len(set(listed)) == rows:
        raise UsageError(
            f"envs must list a different environment for each of the {rows:,} rows, and is "
            f"{envs!r:.80}. For several steps of one environment, use `extend`."
        )
    return listed


def _states_of(loaders: object) -> LoaderStates:
    if isinstance(loaders, list | tuple):
        return list(map(_states_of, loaders))
    if isinstance(loaders, Mapping) and all(isinstance(name, str) for name in loaders):
        return {name: _states_of(each) for name, each in loaders.items()}
    if not hasattr(loaders, "state_dict"):
        raise UsageError(
            "loader must be a SegmentLoader, a list of them or a dict of them by name, not "
            f"{loaders!r:.80}."
        )
    return loaders.state_dict()
