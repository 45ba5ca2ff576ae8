"""What a user gives a loader to draw from: a store, a replay buffer, or a list of them."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from rollstore.episode import NEXT, Ints, Kind, under
from rollstore.errors import TooFewError, UsageError, listing
from rollstore.loaders.fields.output import Available
from rollstore.loaders.replay.buffer import ReplayBuffer, lock_of, view_of
from rollstore.loaders.samplers.population import Population
from rollstore.loaders.samplers.window import Window
from rollstore.loaders.sources.base import EpisodeSource
from rollstore.loaders.sources.resizing import Resize, resized
from rollstore.loaders.sources.store import StoreSource
from rollstore.storage.catalog.derivations import giver
from rollstore.storage.store import Store, newest, selection_of

Stores = Store | ReplayBuffer | Sequence[Store | ReplayBuffer]

_REMEDY = 'Use a smaller length, or allow more padding, as with pad="after".'


class SourceList:
    """The stores and buffers that a loader was given, with their leases and locks."""

    def __init__(
        self, given: Stores, resize: Resize = None, earlier: "SourceList | None" = None
    ) -> None:
        self.resize = resize
        self.given, self.is_list = given, isinstance(given, list | tuple)
        listed = list(given) if isinstance(given, list | tuple) and given else [given]
        self.stores = [each for each in listed if isinstance(each, Store | ReplayBuffer)]
        if len(self.stores) < len(listed):
            raise UsageError(
                f"A store, a buffer or a list of them is needed, not {given!r:.80}. Use "
                "rollstore.open(path)."
            )
        buffers = {id(each): each for each in self.stores if isinstance(each, ReplayBuffer)}
        # Always locked in one order, so that two loaders cannot deadlock.
        self._locks = [lock_of(buffers[key]) for key in sorted(buffers)]
        self.has_buffer = bool(buffers)
        stores = (each for each in self.stores if isinstance(each, Store))
        self._leases = [each.lease() for each in {selection_of(store).snapshot for store in stores}]
        known = earlier._sources if earlier else {}
        if resize and buffers:
            raise UsageError(
                "resize applies only to stores. Resize a buffer's images as you add them."
            )
        keys = [(n, each) for n, each in enumerate(self.stores) if isinstance(each, Store)]
        selections = resized([selection_of(store) for _, store in keys], resize)
        self._sources: dict[tuple[int, Store], StoreSource] = {
            key: known.get(key) or StoreSource(selection)
            for key, selection in zip(keys, selections, strict=True)
        }

    def locked(self) -> AbstractContextManager[object]:
        """A context that holds every buffer's lock, so that none of them changes."""
        if len(self._locks) == 1:
            return self._locks[0]
        with ExitStack() as stack:
            for lock in self._locks:
                stack.enter_context(lock)
            return stack.pop_all()

    def sources(self) -> list[EpisodeSource]:
        """A source for each store or buffer. It is the same object until its episodes change."""
        return [
            self._sources[number, each] if isinstance(each, Store) else view_of(each)
            for number, each in enumerate(self.stores)
        ]

    def references(self) -> list[dict[str, Any] | None]:
        """The reference of each store, and None for each buffer."""
        return [each.reference if isinstance(each, Store) else None for each in self.stores]

    def newest(self) -> "SourceList":
        """The list with each store at its newest version, or `self` if none has a newer one."""
        stores = [newest(each) if isinstance(each, Store) else each for each in self.stores]
        if all(new is old for new, old in zip(stores, self.stores, strict=True)):
            return self
        return SourceList(stores if self.is_list else stores[0], self.resize, self)

    def require_episodes(self) -> None:
        for number, each in enumerate(self.stores):
            where = f" in store {number} of the list" if self.is_list else ""
            if isinstance(each, ReplayBuffer) and not each.fields:
                raise TooFewError(f"There are no steps to draw from{where}. Add some first.")
            if isinstance(each, Store) and not len(each):
                raise UsageError(
                    f"There are no episodes to draw from{where}. `rollstore info` shows the size "
                    "of each split; select another, or ingest more."
                )

    def require_derived(self, requested: object) -> None:
        """Raise if episodes still wait for the derivation of a field that a loader asks for.

        `requested` is a loader's `fields`. None asks for those that every episode has.
        """
        listed = requested if isinstance(requested, list | tuple) else [requested]
        groups = [each for each in listed if isinstance(each, str)]
        for source in self._sources.values():
            selection = source.selection
            for derivation in selection.snapshot.manifest.derivations:
                for name in derivation.fields:
                    if requested is None:
                        asked = all(name in each.fields for each in selection.signatures)
                    else:
                        asked = any(under(name, g) or under(NEXT + name, g) for g in groups)
                    if asked:
                        selection.require_derived(name)

    def warn_if_derived_unlike(self, names: Sequence[str]) -> None:
        """Warn of a field that one store of a list has from a derivation, and another has not."""
        for name in names:
            origins = [_origin(each, name) for each in self.stores if name in each.fields]
            if len(set(origins)) > 1:
                warnings.warn(
                    f"Batches will mix '{name}' from {' and from '.join(dict.fromkeys(origins))}. "
                    "Unless those mean the same, run one derivation on every store of the list.",
                    stacklevel=2,
                )


def _origin(store: Store | ReplayBuffer, name: str) -> str:
    """Where a field's values come from, in words."""
    if isinstance(store, Store):
        derivations = selection_of(store).snapshot.manifest.derivations
        if number := giver(derivations, name):
            return f"the derivation '{derivations[number - 1].name}'"
    return "the steps as they were recorded"


def warn_of_unshared(available: Available) -> None:
    """Warn of fields that a store's own batches would have, and those of its list do not."""
    schemas = [source.fields for source in available.sources]
    numeric = (n for each in schemas for n, field in each.items() if field.kind is Kind.NUMBERS)
    if unshared := [name for name in dict.fromkeys(numeric) if name not in available.common]:
        first = unshared[0]
        warnings.warn(
            f"Batches leave out {listing(unshared)}, in which the stores differ: '{first}' is "
            f"{available.types_in_words(first)}. Name the fields that you want with fields=[...], "
            f"or {available.remedy(first)}.",
            stacklevel=2,
        )


def require_windows(population: Population, window: Window) -> None:
    if not len(population.lengths):
        raise TooFewError("There are no steps to draw from. Add some first.")
    longest = population.lengths.max(keepdims=True)
    if not window.counts(longest)[0]:
        raise TooFewError(
            f"No episode is long enough for length={window.length}: the longest has "
            f"{longest[0]} steps. {_REMEDY}"
        )


def warn_of_skipped(counts: Ints, window: Window) -> int:
    """Warn if some episodes have no window, and return how many."""
    if skipped := int((counts == 0).sum()):
        warnings.warn(
            f"{skipped:,} of {len(counts):,} episodes are too short for length={window.length}, "
            f"and are left out. {_REMEDY}",
            stacklevel=3,
        )
    return skipped
