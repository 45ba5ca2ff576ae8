"""Turning the fields that a user asks for into the outputs of a batch."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from rollstore.episode import NEXT, Kind, under
from rollstore.errors import UsageError, listing, suggestion
from rollstore.loaders.fields.meta import MetaValue
from rollstore.loaders.fields.offsets import assign_offsets
from rollstore.loaders.fields.output import Available, Derived, Output, batched_type
from rollstore.loaders.fields.returns import ReturnToGo
from rollstore.loaders.fields.span import MaskedValues, Span
from rollstore.loaders.gather.flat import Rule, Step, Value
from rollstore.loaders.sources.base import EpisodeSource, Needs

FieldRequests = Sequence[str | Derived]

# How the names in a batch begin for derived fields that cannot be asked for by name.
_NEED_SETTINGS = {
    "n_step_": "NStep(3, discount=0.99)",
    "goal_": 'Goal("future")',
    "relative_action": 'RelativeAction(16, "observation.state")',
}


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
        self._meta: dict[str, MetaValue] = {}
        outputs: dict[str, Output] = {}
        derived_by: dict[str, Derived | None] = {}
        for request in [*fields, *always]:
            derived = request if isinstance(request, Derived) else None
            if derived:
                found = derived.outputs(available, seed)
            else:
                found = self._meta_outputs(request, available) or _named(request, available, seed)
            for output in found:
                if derived_by.setdefault(output.name, derived) != derived:
                    raise UsageError(
                        f"Two fields are called '{output.name}'. Give the derived one another name."
                    )
                outputs[output.name] = output
        self.offsets = assign_offsets(offsets, outputs)
        for output in outputs.values():
            if output.offsets and output.name in self.offsets:
                raise UsageError(
                    f"'{output.name}' takes its steps from its own chunk, which a normaliser also "
                    "needs. Give them there, and drop its offsets."
                )
            if output.offsets:
                self.offsets[output.name] = output.offsets
        if timeless := self.offsets.keys() & self._meta.keys():
            raise UsageError(f"'{min(timeless)}' is one value for an episode, so drop its offsets.")
        self.origins = {each.name: each.origin for each in outputs.values() if each.origin}
        types = {name: available.common[origin] for name, origin in self.origins.items()}
        types |= {name: meta.field for name, meta in self._meta.items()}
        self.texts = [name for name, field in types.items() if field.kind is Kind.TEXT]
        for name in set(self.texts) - self._meta.keys() - self.offsets.keys():
            outputs[name] = Output(name, partial(_first, name), name, timeless=True)
        self.outputs = list(outputs.values())
        # Whether all outputs can be made in one compiled call, given fields in the host's memory.
        self.has_rules = (
            all(each.rule for each in self.outputs)
            and all(each.consecutive for each in self.offsets.values())
            and not (self.texts or available.padded)
        )
        self.horizons = {each.horizon for each in self.outputs if each.horizon}
        inputs = {name for each in self.outputs for name in each.inputs}
        self.needs = Needs(
            now=frozenset(
                inputs | {each.origin for each in self.outputs if each.origin and not each.later}
            ),
            later=frozenset(each.origin for each in self.outputs if each.origin and each.later),
        )
        self._types = {
            name: available.common[name] for each in self.outputs for name in each.stored
        }
        self._padded = available.padded
        # The type to which each output is padded, if any is.
        self.padded = {
            each.name: each.field_in(self._types)
            for each in self.outputs
            if each.stored and available.padded
        }
        # For each output that a normaliser may scale, the name of its statistics.
        self.measured_as = self.origins | {e.name: e.name for e in self.outputs if e.inputs}

    def check(self, sources: Sequence[EpisodeSource]) -> None:
        """Raise unless these sources, which may have new episodes, have every field to read."""
        for source in sources:
            for name, field in self._types.items():
                if batched_type(name, field, source, self._padded) != field:
                    raise UsageError(
                        f"The loader reads '{name}' as {field}, which not all the new episodes "
                        "have. Build another, with the fields that they share."
                    )
        for meta in self._meta.values():
            meta.check(sources)

    def _meta_outputs(self, group: object, available: Available) -> list[Output]:
        """The outputs for the `meta.*` values under a name, unless a stored field has that name."""
        if not isinstance(group, str) or available.knows(group):
            return []
        names = [name for name in available.meta if under(name, group)]
        for name in names:
            self._meta[name] = MetaValue(name, available.sources)
        return [Output(name, self._meta[name].read) for name in names]


def _named(group: object, available: Available, seed: int) -> list[Output]:
    """The outputs for a name. A stored field that every episode has wins over a derived one."""
    if not isinstance(group, str):
        raise UsageError(
            f"Each of fields must be a name, or an object such as ReturnToGo(), not {group!r}."
        )
    if not available.all_have(group):
        if group in _COMPUTED:
            return [_COMPUTED[group]]
        if group == ReturnToGo.name:
            return ReturnToGo().outputs(available, seed)
        if group.startswith(NEXT) and available.knows(group.removeprefix(NEXT)):
            names = available.expand(group.removeprefix(NEXT))
            rule = Rule(step=Step.AHEAD, ahead=1)
            return [
                Output(NEXT + name, partial(_next, name), name, later=True, rule=rule)
                for name in names
            ]
    if under(group, "meta") and not available.knows(group):
        raise UsageError(
            f"No episode has a value for {group!r}.{suggestion(group, available.meta)} The "
            f"per-episode values are {listing(available.meta, 40)}. A buffer has none."
        )
    for prefix, request in _NEED_SETTINGS.items():
        if group.startswith(prefix) and not available.knows(group):
            raise UsageError(
                f"There is no field {group!r}.{suggestion(group, available.common)} To derive it, "
                f"put an object such as {request} in fields, in place of the name. The stored "
                f"fields are {listing(available.common, 40)}."
            )
    later = (NEXT + name for name in available.numeric)
    others = chain(_COMPUTED, [ReturnToGo.name], later, available.meta)
    names = available.expand(group, others, text=True)
    return [Output(name, partial(_stored, name), name, rule=Rule()) for name in names]


def _stored(name: str, span: Span) -> MaskedValues:
    return span.stored(name)


def _first(name: str, span: Span) -> MaskedValues:
    return span.first(name)


def _next(name: str, span: Span) -> MaskedValues:
    return span.later(name, span.steps + 1, span.mask)


def _timestep(span: Span) -> MaskedValues:
    return span.computed(span.steps + span.per_segment(span.segments.source.origins), span.mask)


def _is_first(span: Span) -> MaskedValues:
    return MaskedValues(np.asarray((span.steps == 0) & span.mask), span.mask)


_COMPUTED = {
    "timestep": Output("timestep", _timestep, rule=Rule(Value.TIMESTEP)),
    "is_first": Output("is_first", _is_first, rule=Rule(Value.IS_FIRST)),
}
