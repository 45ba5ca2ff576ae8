"""Some episodes of one version: where they lie, and which fields they have."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rollstore.episode import NEXT, Bools, Field, Ints, Signature, Size, Values, under
from rollstore.errors import UsageError, listing, suggestion
from rollstore.storage.catalog.derivations import DERIVED, done_by_name, giver
from rollstore.storage.catalog.digest_index import digest_bytes
from rollstore.storage.parts.images import PixelRows, served_rows
from rollstore.storage.parts.rows import PartRows
from rollstore.storage.parts.stored_array import StoredArray
from rollstore.storage.snapshot import Snapshot


class PartsInUse(NamedTuple):
    """The parts in which the episodes of a selection lie."""

    names: list[str]
    indices: Ints  # For each episode, its part's index in `names`.


class Selection:
    """A set of episodes of one version, with access to their catalog columns and arrays."""

    def __init__(
        self, snapshot: Snapshot, rows: Ints | None = None, sizes: Mapping[str, Size] | None = None
    ) -> None:
        """`rows` are ascending rows of the episodes table. None stands for all of them.

        Images that are in `sizes` are served at that size.
        """
        self.snapshot, self.sizes = snapshot, sizes or {}
        self._rows = rows

    @classmethod
    def served(cls, snapshot: Snapshot) -> "Selection":
        """Every episode that is not excluded."""
        marks = snapshot.table("episodes")["excluded"]
        whole = marks.null_count == len(marks)
        return cls(snapshot, None if whole else np.flatnonzero(marks.is_null().to_numpy()))

    def narrow(self, rows: Ints) -> "Selection":
        """The episodes at these positions of this selection."""
        return Selection(
            self.snapshot, rows if self._rows is None else self._rows[rows], self.sizes
        )

    def resized(self, sizes: Mapping[str, Size]) -> "Selection":
        return Selection(self.snapshot, self._rows, sizes) if sizes else self

    def column(self, name: str) -> pa.ChunkedArray:
        column = self.snapshot.table("episodes")[name]
        return column if self._rows is None else column.take(self._rows)

    def ints(self, name: str) -> Ints:
        return np.asarray(self.column(name).to_numpy(), np.int64)

    @cached_property
    def ids(self) -> Ints:
        return self.ints("id")

    @cached_property
    def lengths(self) -> Ints:
        return self.ints("length")

    @cached_property
    def parts(self) -> PartsInUse:
        encoded = self.column("part").combine_chunks().dictionary_encode()
        indices = encoded.indices.to_numpy().astype(np.int64)
        return PartsInUse(encoded.dictionary.to_pylist(), indices)

    @cached_property
    def signatures(self) -> list[Signature]:
        found = (self.snapshot.parts[name].signature for name in self.parts.names)
        return list({signature.text: signature for signature in found}.values())

    @cached_property
    def fields(self) -> dict[str, Field]:
        """The fields that every episode has, with the same type."""
        if not self.signatures:
            return dict(self.snapshot.manifest.schema)
        first, *others = (
            {name: field.at(self.sizes.get(name)) for name, field in signature.fields.items()}
            for signature in self.signatures
        )
        return {n: field for n, field in first.items() if all(o.get(n) == field for o in others)}

    def has_final(self, name: str) -> Bools:
        """Which episodes have a field's value after their last step."""
        return self._parts_having(name, final=True)[self.parts.indices]

    def part_names(self, name: str, final: bool) -> list[str]:
        """For each part in use that has a field, or its final values, the part that holds them.

        Every read of many episodes starts here, so this is what keeps logged and derived values of
        a field apart. No part is opened.
        """
        self.require_derived(name)
        having = compress(self.parts.names, self._parts_having(name, final))
        return [self.snapshot.part(part).holder(name).info.name for part in having]

    def require_derived(self, name: str) -> None:
        """Raise if a derivation gives this field, and some of these episodes still wait for it."""
        derivations = self.snapshot.manifest.derivations
        if not (number := giver(derivations, name)):
            return
        stacks = (self.snapshot.part(part).stack for part in self.parts.names)
        done = np.array([any(p.info.derivation == number for p in stack) for stack in stacks], bool)
        if not done.all():
            waiting, by = self.ids[~done[self.parts.indices]], derivations[number - 1].name
            raise UsageError(
                f"'{name}' comes from the derivation '{by}', which has not yet run on "
                f"{len(waiting):,} of these {len(self.ids):,} episodes (ids {listing(waiting, 3)})"
                f". Run `rollstore derive` again with --name {by}, or leave them out with "
                f'store.select(where=pyarrow.compute.field("{DERIVED}{by}")).'
            )

    def revisions(self, name: str) -> Ints:
        """A number for each episode that changes whenever this field of it does.

        A derivation or a recipe can do that under one id, so whatever keeps values compares this.
        """
        holders = (self.snapshot.part(part).holder(name).info for part in self.parts.names)
        # A part's name is random hexadecimal digits, of which 15 fit in an int64.
        numbers = [int(info.name[:15], 16) if info.derivation else 0 for info in holders]
        of_layers = np.array(numbers, np.int64)[self.parts.indices]
        of_digests = np.frombuffer(digest_bytes(self.column("digest")), np.int64)[::2]
        return np.where(of_layers != 0, of_layers, of_digests)

    @cached_property
    def derived(self) -> dict[str, Bools]:
        """For each derivation of the version, which of these episodes have had it."""
        column = self.snapshot.table("episodes")["derived"]
        done = done_by_name(self.snapshot.manifest.derivations, column)
        return done if self._rows is None else {name: done[name][self._rows] for name in done}

    def arrays(self, name: str, final: bool = False) -> list[StoredArray]:
        """A field's steps, or its final values, in each of the parts in use that has them."""
        holders = self.part_names(name, final)
        return [self.snapshot.part(part).array(name, final) for part in holders]

    def firsts(self, name: str, final: bool, array_firsts: Ints) -> Ints:
        """Each episode's first row, given the row at which each of `arrays` begins."""
        bases = np.zeros(len(self.parts.names), np.int64)
        bases[self._parts_having(name, final)] = array_firsts
        return np.asarray(bases[self.parts.indices] + self.ints("position" if final else "offset"))

    def rows(self, name: str, final: bool = False) -> tuple[PartRows | PixelRows, Ints]:
        """A field across the parts in use, and the first row of each episode in it."""
        rows = served_rows(self.arrays(name, final), self.sizes.get(name))
        return rows, self.firsts(name, final, rows.firsts)

    def blocks(self, name: str) -> Iterator[Values]:
        """A field of these episodes end to end, in blocks of bounded size."""
        rows, firsts = self.rows(name)
        return rows.blocks(firsts, self.lengths)

    def _parts_having(self, name: str, final: bool) -> Bools:
        """Which of the parts in use have a field, or its final values."""
        signatures = (self.snapshot.parts[part].signature for part in self.parts.names)
        return np.array(
            [name in (each.finals if final else each.fields) for each in signatures], bool
        )

    def packed(self) -> bytes:
        """A compressed bit for each row of the episodes table. References hold this form."""
        rows = np.arange(len(self.ids)) if self._rows is None else self._rows
        chosen = np.zeros(rows.max(initial=0) + 1, bool)
        chosen[rows] = True
        return zlib.compress(np.packbits(chosen).data)

    @staticmethod
    def unpacked(snapshot: Snapshot, packed: bytes) -> "Selection":
        return _unpack(snapshot, packed)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle in the packed form, which is cheap to send to every worker."""
        if self._rows is None:
            return Selection, (self.snapshot,)
        return _unpack, (self.snapshot, self.packed())


def _unpack(snapshot: Snapshot, packed: bytes) -> Selection:
    """Saved pickles name this function, so it cannot be renamed."""
    chosen = np.unpackbits(np.frombuffer(zlib.decompress(packed), np.uint8))
    return Selection(snapshot, np.flatnonzero(chosen))


def resolve_fields(requested: Sequence[str], stored: Iterable[str], owner: str) -> list[str]:
    """Check field names, and expand a group such as `observation` into its nested fields."""
    names = [requested] if isinstance(requested, str) else requested
    if not isinstance(names, Iterable):
        raise UsageError(f"fields must be a list of names, not {requested!r}.")
    stored = list(stored)
    derived = [NEXT + name for name in stored]
    resolved = []
    for name in map(str, names):
        found = [f for f in stored if under(f, name)] or [f for f in derived if under(f, name)]
        if not found:
            raise UsageError(
                f"{owner} has no field '{name}'.{suggestion(name, stored + derived)} "
                f"The fields are {listing(stored, 40)}, each also with '{NEXT}' in front."
            )
        resolved += found
    return list(dict.fromkeys(resolved))
