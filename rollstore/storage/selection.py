"""Some episodes of one version: where they lie, and which fields they have."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from rollstore.episode import NEXT, Field, Ints, Signature, under
from rollstore.errors import UsageError, listing, suggestion
from rollstore.storage.snapshot import Snapshot


class Selection:
    def __init__(self, snapshot: Snapshot, rows: Ints | None = None) -> None:
        """`rows` are ascending rows of the episodes table. None stands for all of them."""
        self.snapshot = snapshot
        self._rows = rows

    def narrow(self, rows: Ints) -> "Selection":
        return Selection(self.snapshot, rows if self._rows is None else self._rows[rows])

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
    def parts(self) -> tuple[list[str], Ints]:
        """The names of the parts in use, and for each episode an index into them."""
        encoded = self.column("part").combine_chunks().dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64)

    @cached_property
    def signatures(self) -> list[Signature]:
        found = (self.snapshot.parts[name].signature for name in self.parts[0])
        return list({signature.text: signature for signature in found}.values())

    @cached_property
    def fields(self) -> dict[str, Field]:
        """The fields that every episode has, with the same type."""
        if not self.signatures:
            return dict(self.snapshot.manifest.schema)
        first, *others = self.signatures
        return {
            name: field
            for name, field in first.fields.items()
            if all(other.fields.get(name) == field for other in others)
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.snapshot, self._rows)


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
