"""Hindsight goals: values that the episode went on to reach."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial, reduce
from typing import Literal

import numpy as np

from rollstore.arguments import number, one_of
from rollstore.episode import Bools, Ints
from rollstore.loaders.fields.output import Available, Derived, Output
from rollstore.loaders.fields.span import MaskedValues, Span
from rollstore.loaders.gather.flat import Rule, Step, Value
from rollstore.randomness import below, bits, key_of, unit

_STEPS = {"final": Step.FINAL_GOAL, "future": Step.FUTURE_GOAL, "geometric": Step.GEOMETRIC_GOAL}


@dataclass(frozen=True)
class Goal(Derived):
    """A later step of the same episode, chosen for each step of a segment.

    - `goal_<field>`: each of `fields` at that step.
    - `goal_distance`: how many steps ahead it is. At 1, the step's own action reaches it.

    `strategy` is "final" for the last known value, "future" for any later one with equal chance,
    or "geometric" for distance d with a chance of `(1 - discount) * discount ** (d - 1)`, where
    all that falls beyond the last value goes to it.
    """

    strategy: Literal["final", "future", "geometric"] = "future"
    _: KW_ONLY
    discount: float = 0.99
    fields: str | Sequence[str] = "observation"
    name: str = "goal"

    def outputs(self, available: Available, seed: int) -> list[Output]:
        one_of("strategy", self.strategy, tuple(_STEPS))
        number("discount", self.discount, 0, 1)
        fields = available.expand_all(self.fields)
        key = key_of(seed, "goal", self.name)
        choose = partial(self._choose, fields, key)
        step = _STEPS[
            "final" if self.strategy == "geometric" and self.discount == 1 else self.strategy
        ]
        rule = Rule(step=step, discount=self.discount, key=int(key), goal_fields=tuple(fields))

        def distance(span: Span) -> MaskedValues:
            steps, mask = choose(span)
            return span.computed(steps - span.steps, mask)

        def value(field: str, span: Span) -> MaskedValues:
            return span.later(field, *choose(span))

        return [
            *(
                Output(f"{self.name}_{field}", partial(value, field), field, later=True, rule=rule)
                for field in fields
            ),
            Output(f"{self.name}_distance", distance, rule=rule._replace(value=Value.DISTANCE)),
        ]

    def _choose(self, fields: list[str], key: np.uint64, span: Span) -> tuple[Ints, Bools]:
        """The goal's step for each step of a span, and where there is one.

        The choice depends on the segment and the step alone, so that all fields agree.
        """
        steps, lengths = span.steps, span.per_segment(span.segments.source.lengths)
        present = [field for field in fields if field in span.segments.source.fields]
        left = reduce(np.minimum, map(span.last_known, present), lengths) - steps
        distance = left
        if self.strategy != "final":
            random = bits(bits(key, span.segments.serial).reshape(lengths.shape), steps)
            if self.strategy == "future":
                distance = 1 + below(random, np.maximum(left, 1))
            elif self.discount < 1:
                with np.errstate(divide="ignore"):
                    failures = np.log1p(-unit(random)) / np.log(self.discount)
                distance = 1 + np.minimum(failures, left).astype(np.int64)
        return steps + np.minimum(distance, left), span.mask & (left > 0)
