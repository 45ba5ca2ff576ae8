"""Turning the fields that a user asks for into the outputs of a batch."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from rollstore.episode import NEXT
from rollstore.errors import UsageError
from rollstore.loaders.fields.offsets import assign_offsets
from rollstore.loaders.fields.output import Available, Derived, Output
from rollstore.loaders.fields.returns import ReturnToGo
from rollstore.loaders.fields.span import MaskedValues, Span
from rollstore.loaders.sources.base import EpisodeSource, Needs

FieldRequests = Sequence[str | Derived]


class OutputPlan:
    """The outputs of a loader's batches, with their offsets and the stored fields they need."""

    def __init__(
        self,
        available: Available,
        fields: FieldRequests | None,
        offsets: Mapping[str, ArrayLike] | None,
        seed: int,
        always: Sequence[str] = (),
    ) -> None:
        if fields is None:
            fields = list(available.numeric)
        elif isinstance(fields, str | Derived):
            fields = [fields]
        elif not isinstance(fields, Sequence) or not fields:
            raise UsageError(f"fields must be None or a list of names, not {fields!r}.")
        outputs: dict[str, Output] = {}
        derived_by: dict[str, Derived | None] = {}
        for request in [*fields, *always]:
            derived = request if isinstance(request, Derived) else None
            found = (
                derived.outputs(available, seed) if derived else _named(request, available, seed)
            )
            for output in found:
                if derived_by.setdefault(output.name, derived) != derived:
                    raise UsageError(
                        f"Two fields are called '{output.name}'. Give the derived one another name."
                    )
                outputs[output.name] = output
        self.outputs = list(outputs.values())
        self.offsets = assign_offsets(offsets, outputs)
        self.origins = {each.name: each.origin for each in self.outputs if each.origin}
        # Whether all outputs are stored fields at the window's own steps, which has a fast path.
        self.plain = not self.offsets and all(each.name == each.origin for each in self.outputs)
        self.horizons = {each.horizon for each in self.outputs if each.horizon}
        self.needs = Needs(
            now=frozenset(each.origin for each in self.outputs if each.origin and not each.later),
            later=frozenset(each.origin for each in self.outputs if each.origin and each.later),
        )
        read = [*self.origins.values(), *(["reward"] if self.horizons else [])]
        self._types = {name: available.numeric[name] for name in read}

    def check(self, sources: Sequence[EpisodeSource]) -> None:
        """Raise unless these sources, which may have new episodes, have every field to read."""
        for source in sources:
            for name, field in self._types.items():
                if source.fields.get(name) != field:
                    raise UsageError(
                        f"The loader reads '{name}' as {field}, which not all the new episodes "
                        "have. Build another, with the fields that they share."
                    )


def _named(group: object, available: Available, seed: int) -> list[Output]:
    """The outputs for a name. A stored field that every episode has wins over a derived one."""
    if not isinstance(group, str):
        raise UsageError(
            f"Each of fields must be a name, or an object such as ReturnToGo(), not {group!r}."
        )
    if not available.all_have(group):
        if group in _COMPUTED:
            return [Output(group, _COMPUTED[group])]
        if group == ReturnToGo.name:
            return ReturnToGo().outputs(available, seed)
        if group.startswith(NEXT) and available.knows(group.removeprefix(NEXT)):
            names = available.expand(group.removeprefix(NEXT))
            return [Output(NEXT + name, partial(_next, name), name, later=True) for name in names]
    derived = [*_COMPUTED, ReturnToGo.name, *(NEXT + name for name in available.numeric)]
    return [Output(name, partial(_stored, name), name) for name in available.expand(group, derived)]


def _stored(name: str, span: Span) -> MaskedValues:
    return span.stored(name)


def _next(name: str, span: Span) -> MaskedValues:
    return span.later(name, span.steps + 1, span.mask)


def _timestep(span: Span) -> MaskedValues:
    return span.computed(span.steps + span.per_segment(span.segments.source.origins), span.mask)


def _is_first(span: Span) -> MaskedValues:
    return MaskedValues(np.asarray((span.steps == 0) & span.mask), span.mask)


_COMPUTED = {"timestep": _timestep, "is_first": _is_first}
