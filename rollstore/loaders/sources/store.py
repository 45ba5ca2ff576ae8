"""A selection from a store, as a loader's source."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rollstore.episode import NEXT, Bools, Field, Ints, Kind, Values
from rollstore.errors import CacheFullError, UsageError
from rollstore.loaders.cuda import StreamOrder
from rollstore.loaders.gather.device import DeviceColumn, DeviceLayout, device_column
from rollstore.loaders.gather.host import compressed_column
from rollstore.loaders.gather.jpeg import jpeg_column
from rollstore.loaders.gather.mmap import mapped_column
from rollstore.loaders.gather.placement import PlacementPolicy, fits_jpeg
from rollstore.loaders.gather.text import TextColumn
from rollstore.loaders.kernels import find
from rollstore.loaders.sources.base import Column, EpisodeSource, Needs
from rollstore.loaders.sources.meta import MetaColumns
from rollstore.storage.cache.folder import Cache
from rollstore.storage.catalog.digest_index import digest_bytes
from rollstore.storage.manifest import is_in_history
from rollstore.storage.selection import Selection

_FOR_IMAGES = ' Images take less room with resize, and a tenth with the lossy placement "jpeg".'


class StoreSource:
    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self.ids, self.lengths = selection.ids, selection.lengths
        self.origins = np.zeros_like(self.lengths)
        self.fields: Mapping[str, Field] = selection.fields
        self.known: Collection[str] = {
            name for signature in selection.signatures for name in signature.fields
        }
        self.meta = MetaColumns(selection)
        self.columns: dict[str, Column] = {}
        self.placement: dict[str, str] = {}
        self._finals: dict[str, Bools] = {}

    @cached_property
    def terminated(self) -> Bools:
        ends = pc.is_in(self.selection.column("ending"), pa.array(["terminated", "done"]))
        return np.asarray(ends.to_numpy())

    @property
    def is_resident(self) -> bool:
        return set(self.placement.values()) == {"device"}

    def before_reading(self) -> None:
        on_device = (each for each in self.columns.values() if isinstance(each, DeviceColumn))
        self._order.before_using(column.values for column in on_device)

    def identity(self) -> dict[str, Any]:
        manifest = self.selection.snapshot.manifest
        return {
            "store": manifest.store_id,
            "version": manifest.version,
            "commit": manifest.commit_id,
            "values": self._values_checksum,
        }

    def has_diverged_from(self, identity: Mapping[str, Any]) -> bool:
        # Release 0.1.0 saved neither the commit nor the values.
        if identity.get("values", self._values_checksum) == self._values_checksum:
            return False
        backend = self.selection.snapshot.backend
        return not is_in_history(backend, identity["version"], identity["commit"])

    @cached_property
    def _values_checksum(self) -> str:
        checksum = xxhash.xxh3_128(digest_bytes(self.selection.column("digest")))
        for derivation in self.selection.snapshot.manifest.derivations:
            checksum.update(derivation.id.encode())
        return checksum.hexdigest()

    def split(self, needs: Needs) -> list[tuple[Ints, "StoreSource"]]:
        """Group the episodes by which `next_` fields they store.

        Some logs keep next values of their own, which are served in place of derived ones.
        """
        names, indices = self.selection.parts
        parts, twins = self.selection.snapshot.parts, sorted(NEXT + name for name in needs.later)
        kinds = [tuple(parts[name].signature.fields.get(twin) for twin in twins) for name in names]
        numbers = {kind: number for number, kind in enumerate(dict.fromkeys(kinds))}
        if len(numbers) <= 1:
            return [(np.arange(len(self.ids)), self)]
        groups = np.array([numbers[kind] for kind in kinds])[indices]
        positions = [np.flatnonzero(groups == number) for number in numbers.values()]
        return [(rows, StoreSource(self.selection.narrow(rows))) for rows in positions]

    def place(self, needs: Needs, policy: PlacementPolicy, earlier: EpisodeSource | None) -> None:
        twinned = {name for name in needs.later if NEXT + name in self.fields}
        for name in twinned:
            if self.fields[NEXT + name] != self.fields[name]:
                raise UsageError(
                    f"'{NEXT}{name}' is stored as {self.fields[NEXT + name]}, and '{name}' as "
                    f"{self.fields[name]}. Cast them to one type in the recipe."
                )
        later, self._order = needs.later - twinned, StreamOrder(policy.device)
        names = {*needs.now, *later, *(NEXT + name for name in twinned)}
        layout = DeviceLayout(self.ids, self.lengths)
        with Cache() as cache:
            # Smallest first, so that it is the images that miss the device or the cache.
            for name in sorted(names, key=lambda name: (self.fields[name].row_bytes, name)):
                if self.fields[name].kind is Kind.TEXT:
                    self.columns[name] = TextColumn(self.selection, name)
                    continue
                finals = name in later and bool(self.has_final(name).any())
                previous = earlier.placement.get(name) if earlier else None
                where = policy.choose(name, self.fields[name], layout.rows, previous)
                self.placement[name] = where
                if where == "device":
                    reused = self._on_device_in(earlier, name)
                    self.columns[name] = device_column(
                        self.selection, name, finals, layout, policy.device, reused
                    )
                elif where == "jpeg":
                    self.columns[name] = jpeg_column(cache, self.selection, name, finals)
                elif where == "compressed" or not self._try_mmap(cache, name, finals, policy):
                    self.placement[name] = "compressed"
                    self.columns[name] = compressed_column(self.selection, name, finals)

    def keeps_values(self, name: str, earlier: EpisodeSource) -> bool:
        assert isinstance(earlier, StoreSource)
        old, kept = find(earlier.ids, self.ids)
        was, now = earlier.selection.revisions(name), self.selection.revisions(name)
        return np.array_equal(was[old[kept]], now[kept])

    def has_final(self, name: str) -> Bools:
        if name not in self._finals:
            self._finals[name] = self.selection.has_final(name)
        return self._finals[name]

    def has_finals(self, names: Sequence[str]) -> Values:
        return np.asarray(np.all([self.has_final(name) for name in names], axis=0))

    def values(self, name: str, episodes: Ints) -> Values:
        return np.concatenate(list(self.selection.narrow(episodes).blocks(name)))

    def _on_device_in(self, earlier: EpisodeSource | None, name: str) -> DeviceColumn | None:
        """An earlier moment's column, if it is on the device and its values still hold."""
        if earlier is None or not self.keeps_values(name, earlier):
            return None
        column = earlier.columns.get(name)
        return column if isinstance(column, DeviceColumn) else None

    def _try_mmap(self, cache: Cache, name: str, finals: bool, policy: PlacementPolicy) -> bool:
        """Map a field from the cache. Returns False if the cache is full and "auto" was asked."""
        try:
            self.columns[name] = mapped_column(cache, self.selection, name, finals, policy.device)
        except CacheFullError as error:
            advice = f"{error}{_FOR_IMAGES if fits_jpeg(self.fields[name]) else ''}"
            if policy.asked(name) != "auto":
                raise CacheFullError(f'{advice} Or use placement="compressed".') from None
            warnings.warn(f"{advice} Until then it is decoded for each batch.", stacklevel=2)
            return False
        return True
