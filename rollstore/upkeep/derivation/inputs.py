"""An episode as a derivation's function sees it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollstore.cameras.decoding import pixels
from rollstore.episode import NEXT, Values, shifted
from rollstore.errors import UsageError, listing, suggestion
from rollstore.storage.catalog.derivations import giver
from rollstore.storage.catalog.tables import META
from rollstore.storage.manifest import Derivation
from rollstore.storage.parts.part import Part, Place
from rollstore.storage.parts.stored_array import StoredArray

LOGGED = "logged."


class _Kept(NamedTuple):
    array: StoredArray
    start: int
    stop: int
    rows: Values


class ChunkReader:
    """Reads arrays in whole chunks, and keeps the last of each, which short episodes share."""

    def __init__(self) -> None:
        self._kept: dict[tuple[int, str, bool], _Kept] = {}

    def read(self, part: Part, name: str, final: bool, start: int, stop: int) -> Values:
        array, key = part.array(name, final), (part.info.derivation, name, final)
        kept = self._kept.get(key)
        if kept is None or kept.array is not array or start < kept.start or stop > kept.stop:
            chunk_end = min(stop + -stop % array.layout.chunk_rows, array.layout.rows)
            kept = self._kept[key] = _Kept(array, start, chunk_end, array.read(start, chunk_end))
        return pixels(kept.rows[start - kept.start : stop - kept.start].copy())


class InputEpisode(Mapping[str, Any]):
    """An episode's fields, as the derivations before this one left them. Each is read when used.

    Iterating gives the stored fields. `next_<field>`, `logged.<field>`, `meta.<key>` and `id` can
    be looked up as well.
    """

    def __init__(
        self, row: Mapping[str, Any], part: Part, earlier: Sequence[Derivation], reader: ChunkReader
    ) -> None:
        self.place = Place(*(row[column] for column in Place._fields))
        self.used: set[str] = set()  # The fields that were read, other than as logged.
        self._row, self._earlier, self._reader = row, earlier, reader
        self._stack = [each for each in part.stack if each.info.derivation <= len(earlier)]
        self.holders = {name: each for each in self._stack for name in each.info.signature.fields}
        self._logged = dict.fromkeys(part.logged.info.signature.fields, part.logged)
        self._values: dict[str, Any] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.holders))

    def __len__(self) -> int:
        return len(self.holders)

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            self._values[key] = self._look_up(str(key))
        return self._values[key]

    @property
    def masked_keys(self) -> tuple[str, ...]:
        """The `next_` keys that were read, and that have no value for the last step."""
        return tuple(key for key, value in self._values.items() if np.ma.is_masked(value))

    def __repr__(self) -> str:
        return f"<Episode {self._row['id']} of {self.place.length:,} steps: {listing(self, 40)}>"

    def _look_up(self, key: str) -> Any:
        if key not in self.holders:
            if key == "id" or (key.startswith(META) and key in self._row):
                return self._row[key]
            if key.startswith(LOGGED):
                return self._field(key.removeprefix(LOGGED), self._logged)
        self._require_derived(key)
        self.used.add(key)
        return self._field(key, self.holders)

    def _require_derived(self, name: str) -> None:
        """Refuse to give this episode another kind of value than the function got from others."""
        number = giver(self._earlier, name)
        if all(each.info.derivation != number for each in self._stack):
            raise UsageError(
                f"It reads '{name}', which comes from the derivation "
                f"'{self._earlier[number - 1].name}', and that has not run on this episode. Run "
                f"it first, or read '{LOGGED}{name}' if you mean the log's own values."
            )

    def _field(self, key: str, holders: Mapping[str, Part]) -> Values:
        name = key if key in holders else key.removeprefix(NEXT)
        if name not in holders:
            raise KeyError(
                f"There is no '{key}'.{suggestion(key, holders)} The fields are "
                f"{listing(holders, 40)}"
            )
        part, (_, position, offset, length) = holders[name], self.place
        steps = self._reader.read(part, name, False, offset, offset + length)
        if name == key:
            return steps
        if name not in part.info.signature.finals:
            return shifted(steps[1:], None)
        return shifted(steps[1:], self._reader.read(part, name, True, position, position + 1))
