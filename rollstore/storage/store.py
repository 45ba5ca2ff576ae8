"""`Store`: the public, read-only view of a version."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from rollstore.episode import NEXT, Field, Values, shifted
from rollstore.errors import StoreError, UsageError
from rollstore.storage.backends import open_backend
from rollstore.storage.catalog.derivations import DERIVED
from rollstore.storage.catalog.digest_index import digest_bytes
from rollstore.storage.catalog.digests import DIGEST_BYTES
from rollstore.storage.catalog.tables import META
from rollstore.storage.conditions import Choice, as_flags
from rollstore.storage.manifest import is_in_history
from rollstore.storage.parts.part import Part, Place
from rollstore.storage.reference import make_reference, open_reference
from rollstore.storage.selection import Selection, resolve_fields
from rollstore.storage.snapshot import Snapshot
from rollstore.storage.statistics import Statistics, field_statistics
from rollstore.units import counted, show_fields

PUBLIC_COLUMNS = ("id", "length", "return", "ending", "split", "source", "digest")


class Store:
    """The episodes of one version, or a selection of them. Later commits never change it."""

    def __init__(self, selection: Selection, choices: tuple[Choice, ...] = ()) -> None:
        self._selection, self._choices = selection, choices
        self._snapshot = selection.snapshot

    @property
    def version(self) -> int:
        return self._snapshot.manifest.version

    def __len__(self) -> int:
        return len(self._selection.ids)

    @property
    def num_steps(self) -> int:
        return int(self._selection.lengths.sum())

    @property
    def fields(self) -> dict[str, Field]:
        """The dtype and per-step shape of each field that all these episodes have."""
        return dict(self._selection.fields)

    @cached_property
    def episodes(self) -> pa.Table:
        """One row per episode, in id order."""
        stored = self._snapshot.table("episodes").column_names
        names = [*PUBLIC_COLUMNS, *sorted(name for name in stored if name.startswith(META))]
        columns = {name: self._selection.column(name) for name in names}
        derived = {DERIVED + name: done for name, done in self._selection.derived.items()}
        return pa.table({**columns, "digest": _as_hex(columns["digest"]), **derived})

    @property
    def quarantine(self) -> pa.Table:
        """One row per episode that was set aside, in the whole version."""
        return self._snapshot.table("quarantine")

    @property
    def reference(self) -> dict[str, Any]:
        """Plain JSON values from which `rollstore.open` gives these episodes at this version."""
        return make_reference(self._selection, self._choices)

    def select(
        self,
        *,
        split: str | None = None,
        ids: Iterable[int] | None = None,
        where: pc.Expression | ArrayLike | None = None,
        fraction: float | None = None,
        seed: int = 0,
    ) -> "Store":
        """A view of the episodes that meet every condition given. No data is copied.

        `where` is an expression over the columns of `episodes`, or a boolean for each episode.
        `fraction` keeps a share of what the other conditions leave, chosen by `seed`.
        """
        among = None
        if ids is not None:
            if not isinstance(ids, Iterable):
                raise UsageError(f"ids must be a list of episode ids, not {ids!r}.")
            among = np.unique(np.array([self._row(episode) for episode in ids], np.int64))
        if where is not None and not isinstance(where, pc.Expression):
            flagged = np.flatnonzero(as_flags(where, len(self)))
            where = None
            among = flagged if among is None else np.intersect1d(among, flagged)
        named = None if among is None else self._selection.narrow(among)
        return self._choose(Choice(split, named, where, fraction, seed))

    def statistics(
        self,
        field: str,
        *,
        quantiles: Iterable[float] = (0.01, 0.5, 0.99),
        axes: Iterable[int] = (),
    ) -> Statistics:
        """The mean, std, min, max and exact quantiles of a field over these episodes' steps.

        Each entry of a step is measured on its own, unless `axes` pools some axes of the step, as
        (0, 1) does to measure an image by channel. The result is cached.
        """
        return field_statistics([self._selection], field, quantiles, axes)

    def read(self, episode_id: int, fields: Sequence[str] | None = None) -> dict[str, Values]:
        """One episode's fields, as arrays of T rows each.

        `next_<field>` is the field one step later. If the log had no value after the last step,
        it is a masked array whose last row is masked.
        """
        row = self._row(episode_id)
        place = Place(*(column[row].as_py() for column in self._places))
        part = self._snapshot.part(place.part)
        stored = part.info.signature.fields
        names = (
            stored if fields is None else resolve_fields(fields, stored, f"Episode {episode_id}")
        )
        return {
            name: part.steps(name, place)
            if name in stored
            else _read_next(part, place, name.removeprefix(NEXT))
            for name in names
        }

    def __repr__(self) -> str:
        fields = show_fields({name: str(field) for name, field in self.fields.items()})
        return (
            f"<Store {self._snapshot.backend.location!r}, version {self.version}"
            f"{', a selection' if self._choices else ''}: "
            f"{counted(len(self), 'episode')}, {counted(self.num_steps, 'step')}; {fields}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self._selection, self._choices)

    def _choose(self, choice: Choice) -> "Store":
        rows = choice.rows(self._selection, lambda: self.episodes)
        return Store(self._selection.narrow(rows), (*self._choices, choice))

    @cached_property
    def _places(self) -> list[pa.ChunkedArray]:
        return [self._selection.column(name) for name in Place._fields]

    def _row(self, episode_id: int) -> int:
        """The position of the episode with this id."""
        try:
            wanted = operator.index(episode_id)
        except TypeError:
            raise UsageError(f"An episode id is an integer, not {episode_id!r}.") from None
        ids = self._selection.ids
        row = int(np.searchsorted(ids, wanted))
        if row == len(ids) or ids[row] != wanted:
            raise UsageError(
                f"This {'selection' if self._choices else 'store'} has no episode with id "
                f"{wanted}. Ids are not positions: take them from `store.episodes['id']`."
            )
        return row


def open_store(
    path: str | os.PathLike[str] | Mapping[str, Any], version: int | str | None = None
) -> Store:
    """Open a store at its newest version, or at the one with this number or tag.

    In place of a path, a `Store.reference` opens the very episodes that it was made of.
    """
    if not isinstance(path, Mapping):
        return Store(Selection.served(Snapshot.open(open_backend(path), version)))
    if version is not None:
        raise UsageError('A reference has its own version. For another, open reference["path"].')
    return Store(*open_reference(path))


def newest(store: Store) -> Store:
    """The same selection, made again on the newest version. `store` itself if it is up to date."""
    backend = store._snapshot.backend
    snapshot = Snapshot.open(backend)
    if snapshot.manifest.store_id != store._snapshot.manifest.store_id:
        raise StoreError(f"Another store has replaced {backend.location}. Open that one afresh.")
    commit_id = store._snapshot.manifest.commit_id
    if snapshot.manifest.commit_id == commit_id:
        return store
    if not is_in_history(backend, store.version, commit_id):
        raise StoreError(
            f"A copy of the store has replaced {backend.location}, and it lacks version "
            f"{store.version} as it was opened. Its ids may mean other episodes, so open it afresh."
        )
    if snapshot.is_checkpoint:
        raise UsageError(
            f"{backend.location} holds a buffer's checkpoints, whose episodes change under their "
            "ids. Open the newest one afresh, or collect through `rollstore.writer`."
        )
    selected = Store(Selection.served(snapshot))
    for choice in store._choices:
        selected = selected._choose(choice)
    return selected


def as_store(store: Store | str | os.PathLike[str]) -> Store:
    """A store as it is, or the newest version of the one at a path."""
    return store if isinstance(store, Store) else open_store(store)


def selection_of(store: Store) -> Selection:
    """The `Selection` behind a store, for the other layers of this package."""
    return store._selection


def _read_next(part: Part, place: Place, name: str) -> Values:
    return shifted(part.steps(name, place)[1:], part.final(name, place))


def _as_hex(digests: pa.ChunkedArray) -> pa.Array:
    buffers = [None, pa.py_buffer(digest_bytes(digests).hex().encode())]
    return pa.Array.from_buffers(pa.binary(2 * DIGEST_BYTES), len(digests), buffers).cast("string")
