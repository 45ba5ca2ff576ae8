"""What a loader needs of a store or a replay buffer."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

from rollstore.episode import Bools, Field, Ints, Values
from rollstore.loaders.gather.pending_batch import Pending
from rollstore.loaders.gather.placement import PlacementPolicy
from rollstore.loaders.gather.rows import Memory, Rows
from rollstore.loaders.sources.meta import MetaColumns


class Column(Protocol):
    """A field, wherever it is placed."""

    @property
    def memory(self) -> Memory | None:
        """Where its rows lie, if that is in the host's memory."""

    def read(self, rows: Rows) -> Pending:
        """The values of these steps, in memory of their own."""


class Needs(NamedTuple):
    """The stored fields that a loader reads."""

    now: frozenset[str]  # At steps 0 to T-1.
    later: frozenset[str]  # At steps 1 to T.

    def among(self, fields: Collection[str]) -> "Needs":
        return Needs(self.now.intersection(fields), self.later.intersection(fields))


class EpisodeSource(Protocol):
    """The episodes of a store or buffer at one moment. Arrays list them in order of id."""

    ids: Ints
    lengths: Ints
    origins: Ints  # The steps that each has lost from its start.
    fields: Mapping[str, Field]  # The fields that every episode has.
    known: Collection[str]  # The names of the fields that any episode has.
    meta: MetaColumns
    columns: dict[str, Column]  # Filled by `place`.
    placement: dict[str, str]

    @property
    def terminated(self) -> Bools: ...

    @property
    def is_resident(self) -> bool:
        """Whether all its columns of numbers are gathered on the device."""

    def before_reading(self) -> None:
        """Order a batch's work on a device after the work that wrote the columns."""

    def identity(self) -> dict[str, Any]:
        """What a loader's saved state records to recognise this source, besides its episodes."""

    def has_diverged_from(self, identity: Mapping[str, Any]) -> bool:
        """Whether that identity is of a copy of this source, which has since gained other data."""

    def split(self, needs: Needs) -> list[tuple[Ints, Self]]:
        """Groups of episodes that are read alike, each with its positions."""

    def place(self, needs: Needs, policy: PlacementPolicy, earlier: "EpisodeSource | None") -> None:
        """Make the columns, reusing what an earlier moment of the same source holds."""

    def keeps_values(self, name: str, earlier: "EpisodeSource") -> bool:
        """Whether the steps that an earlier moment had too still have its values of a field."""

    def has_final(self, name: str) -> Bools: ...

    def has_finals(self, names: Sequence[str]) -> Values:
        """Whether each episode has the final values of all these fields, as booleans or 0 and 1."""

    def values(self, name: str, episodes: Ints) -> Values:
        """A field of some episodes, end to end, on the host."""
