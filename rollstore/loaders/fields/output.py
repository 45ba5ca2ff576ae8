"""Outputs, which are the tensors of a batch, and the stored fields that they can be made from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from rollstore.episode import Field, Kind, Schema
from rollstore.errors import UsageError, listing, suggestion
from rollstore.loaders.fields.offsets import Offsets
from rollstore.loaders.fields.reward_sums import Horizon, computed_dtype
from rollstore.loaders.fields.span import MaskedValues, Span
from rollstore.loaders.gather.flat import Rule
from rollstore.loaders.sources.base import EpisodeSource


class Output(NamedTuple):
    """How to read one tensor of a batch."""

    name: str
    read: Callable[[Span], MaskedValues]
    origin: str | None = None  # The stored field whose values it holds.
    later: bool = False  # Whether it takes them from steps 1 to T.
    horizon: Horizon | None = None  # The sums of rewards that it reads.
    inputs: tuple[str, ...] = ()  # Stored fields that it is computed from, in the first's shape.
    offsets: Offsets | None = None  # Its steps, where its own settings fix them.
    timeless: bool = False  # Whether it is a stored field with one value for each segment.
    rule: Rule | None = None  # How to make it in one compiled call with the others, if that can be.

    @property
    def stored(self) -> tuple[str, ...]:
        """The stored fields that it cannot do without."""
        if self.origin:
            return (self.origin,)
        return ("reward",) if self.horizon else self.inputs

    def field_in(self, fields: Schema) -> Field:
        """The type of one of its steps, given those of the stored fields."""
        first = fields[self.stored[0]]
        return first if self.origin else Field(computed_dtype(first).name, first.shape)


class Available:
    """The stored fields that can be batched from some sources."""

    def __init__(self, sources: Sequence[EpisodeSource], padded: bool = False) -> None:
        """With `padded`, sources may lack a field, or have it narrower."""
        self.sources, self.padded = sources, padded
        self._filled = [source for source in sources if source.fields]
        names = dict.fromkeys(name for source in self._filled for name in source.fields)
        self.common = {name: field for name in names if (field := self._type_of(name, padded))}
        self.numeric: Mapping[str, Field] = {
            name: field for name, field in self.common.items() if field.kind is Kind.NUMBERS
        }
        self._groups: dict[str, list[str]] = {}  # The fields under each name and each group.
        for name in sorted({name for source in sources for name in source.known}):
            for group in accumulate(name.split("."), "{}.{}".format):
                self._groups.setdefault(group, []).append(name)
        self.meta = sorted({name for source in sources for name in source.meta.names})

    def knows(self, group: str) -> bool:
        """Whether any episode has a field of this group."""
        return group in self._groups

    def all_have(self, group: str) -> bool:
        found = self._groups.get(group, [])
        return bool(found) and all(
            name in self.common and all(name in source.fields for source in self._filled)
            for name in found
        )

    def remedy(self, name: str) -> str:
        """What would let a field be batched in which the sources differ."""
        alike = "make the stores alike with fields.cast or fields.rename in a recipe"
        if not self.padded and self._type_of(name, padded=True):
            return f"pad it with pad_fields=True, or {alike}"
        return f"{alike}, or give cameras one size with resize"

    def expand(self, group: str, others: Iterable[str] = (), text: bool = False) -> list[str]:
        """The fields of a group, which may be text only if `text` is true.

        `others` are further names that a mistake may have meant.
        """
        usable = self.common if text else self.numeric
        found = list(self._groups.get(str(group), []))
        if not found:
            raise UsageError(
                f"There is no field {group!r}.{suggestion(str(group), [*usable, *others])} "
                f"The stored fields are {listing(usable, 40)}."
            )
        for name in found:
            if name not in self.common and not any(_is_partial(name, s) for s in self.sources):
                raise UsageError(
                    f"'{name}' is not the same in every episode, so it cannot be batched: it is "
                    f"{self.types_in_words(name)}. Leave it out, or {self.remedy(name)}."
                )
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

    def types_in_words(self, name: str) -> str:
        types = (str(source.fields.get(name, "absent")) for source in self.sources)
        return " or ".join(dict.fromkeys(types))

    def _type_of(self, name: str, padded: bool) -> Field | None:
        """The type in which a field of every source can be batched, if there is one."""
        field = next(source.fields[name] for source in self._filled if name in source.fields)
        for source in self._filled:
            if (wider := batched_type(name, field, source, padded)) is None:
                return None
            field = wider
        return field


def batched_type(name: str, field: Field, source: EpisodeSource, padded: bool) -> Field | None:
    """The type that holds both `field` and a source's field of that name, if there is one."""
    own = source.fields.get(name)
    if own == field:
        return field
    if not padded or _is_partial(name, source):  # Zeros would hide the values that it does have.
        return None
    if own is None:
        return field
    kinds = {own.numpy_dtype.kind, field.numpy_dtype.kind}
    # Unsigned types are not widened, because an image's dtype gives its range.
    dtypes_fit = own.dtype == field.dtype or kinds in ({"f"}, {"i"})
    vectors = own.kind is Kind.NUMBERS and len(own.shape) == len(field.shape) == 1
    if not dtypes_fit or not (vectors or own.shape == field.shape):
        return None
    return Field(np.result_type(own.dtype, field.dtype).name, max(own.shape, field.shape))


def _is_partial(name: str, source: EpisodeSource) -> bool:
    """Whether a source's own episodes differ in a field."""
    return name in source.known and name not in source.fields


class Derived(ABC):
    """A derived field that takes settings. It goes in a loader's `fields`, among the names."""

    name: str

    @abstractmethod
    def outputs(self, available: Available, seed: int) -> list[Output]: ...

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise UsageError(f"name must be some text, not {self.name!r}.")
