"""Outputs, which are the tensors of a batch, and the stored fields that they can be made from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from rollstore.episode import Field, Kind, under
from rollstore.errors import UsageError, listing, suggestion
from rollstore.loaders.fields.reward_sums import Horizon
from rollstore.loaders.fields.span import MaskedValues, Span
from rollstore.loaders.sources.base import EpisodeSource


class Output(NamedTuple):
    """How to read one tensor of a batch."""

    name: str
    read: Callable[[Span], MaskedValues]
    origin: str | None = None  # The stored field whose values it holds.
    later: bool = False  # Whether it takes them from steps 1 to T.
    horizon: Horizon | None = None  # The sums of rewards that it reads.


class Available:
    """The stored fields that can be batched from some sources."""

    def __init__(self, sources: Sequence[EpisodeSource]) -> None:
        self.sources = sources
        first, *others = (source.fields for source in sources if source.fields)
        self.common = {
            name: field
            for name, field in first.items()
            if all(other.get(name) == field for other in others)
        }
        self.numeric: Mapping[str, Field] = {
            name: field for name, field in self.common.items() if field.kind is Kind.NUMBERS
        }
        self._known = sorted({name for source in sources for name in source.known})
        self.meta = sorted({name for source in sources for name in source.meta.names})

    def knows(self, group: str) -> bool:
        """Whether any episode has a field of this group."""
        return any(under(name, group) for name in self._known)

    def all_have(self, group: str) -> bool:
        found = [name for name in self._known if under(name, group)]
        return bool(found) and all(name in self.common for name in found)

    def expand(self, group: str, others: Collection[str] = (), text: bool = False) -> list[str]:
        """The fields of a group, which may be text only if `text` is true.

        `others` are further names that a mistake may have meant.
        """
        usable = self.common if text else self.numeric
        found = [name for name in self._known if under(name, str(group))]
        if not found:
            raise UsageError(
                f"There is no field {group!r}.{suggestion(str(group), [*usable, *others])} "
                f"The stored fields are {listing(usable, 40)}."
            )
        for name in found:
            if name not in self.common:
                raise UsageError(
                    f"'{name}' is not the same in every episode, so it cannot be batched. Read it "
                    "with store.read."
                )
            if name not in usable:
                raise UsageError(
                    f"'{name}' is text, so nothing can be derived from it. Name fields of numbers "
                    "here, and give it under its own name in a loader's fields."
                )
        return found

    def expand_all(self, groups: str | Sequence[str]) -> list[str]:
        listed = groups if isinstance(groups, list | tuple) else [str(groups)]
        return list(dict.fromkeys(name for group in listed for name in self.expand(group)))


class Derived(ABC):
    """A derived field that takes settings. It goes in a loader's `fields`, among the names."""

    name: str

    @abstractmethod
    def outputs(self, available: Available, seed: int) -> list[Output]: ...

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise UsageError(f"name must be some text, not {self.name!r}.")
