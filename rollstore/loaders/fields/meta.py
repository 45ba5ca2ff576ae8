"""`meta.*` in a batch: one value for each segment, which is that of its episode."""

import warnings
from collections.abc import Sequence

import numpy as np

from rollstore.episode import Field, Kind
from rollstore.errors import UsageError
from rollstore.loaders.fields.span import MaskedValues, Span
from rollstore.loaders.gather.pending_batch import blank
from rollstore.loaders.sources.base import EpisodeSource


class MetaValue:
    """One `meta.*` column of some sources. It is blank and masked where an episode lacks it."""

    def __init__(self, name: str, sources: Sequence[EpisodeSource]) -> None:
        self._name, self._warned = name, False
        self.field, *others = self._types(sources)
        for other in others:
            if (wider := _wider(self.field, other)) is None:
                raise UsageError(
                    f"'{name}' is {self.field} in one store and {other} in another, so it cannot "
                    "be batched. Give it one type with upkeep.label, or leave it out."
                )
            self.field = wider
        self.check(sources)

    def check(self, sources: Sequence[EpisodeSource]) -> None:
        """Raise unless these sources' values fit the type. Warns once if some episode has none."""
        for field in self._types(sources):
            if _wider(self.field, field) != self.field:
                raise UsageError(
                    f"The loader reads '{self._name}' as {self.field}, and it is now {field}. "
                    "Build another loader."
                )
        if self._warned:
            return
        columns = filter(None, (source.meta.get(self._name) for source in sources))
        total = sum(len(source.ids) for source in sources)
        if missing := total - sum(int((column.rows >= 0).sum()) for column in columns):
            warnings.warn(
                f"{missing:,} of {total:,} episodes have no '{self._name}'. They give 0 or empty "
                f"text, which batch.masks[{self._name!r}] marks. To leave them out, use "
                f"store.select(where=pyarrow.compute.field({self._name!r}).is_valid()).",
                stacklevel=2,
            )
            self._warned = True

    def read(self, span: Span) -> MaskedValues:
        episode, column = span.segments.episode, span.segments.source.meta.get(self._name)
        values = blank((len(episode), *self.field.shape), self.field.numpy_dtype)
        if column is None:
            return MaskedValues(values, np.zeros(len(episode), bool))
        rows = column.rows[episode]
        if (present := rows >= 0).any():
            values[present] = column.values[rows[present]]
        return MaskedValues(values, present)

    def _types(self, sources: Sequence[EpisodeSource]) -> list[Field]:
        columns = (source.meta.get(self._name) for source in sources)
        return [Field.of(column.values) for column in columns if column]


def _wider(one: Field, other: Field) -> Field | None:
    """The type that holds the values of both, if there is one."""
    if (one.kind, one.shape) != (other.kind, other.shape):
        return None
    if one.kind is Kind.TEXT:
        return one
    return Field(np.result_type(one.dtype, other.dtype).name, one.shape)
