"""Fields derived from the rewards ahead."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np

from rollstore.arguments import number, whole_number
from rollstore.episode import Field
from rollstore.errors import UsageError
from rollstore.loaders.fields.output import Available, Derived, Output
from rollstore.loaders.fields.reward_sums import Horizon, computed_dtype
from rollstore.loaders.fields.span import MaskedValues, Span
from rollstore.loaders.gather.flat import Rule, Step, Value


@dataclass(frozen=True)
class ReturnToGo(Derived):
    """`return_to_go`: the discounted sum of the rewards from each step to its episode's end."""

    discount: float = 1.0
    _: KW_ONLY
    name: str = "return_to_go"

    def outputs(self, available: Available, seed: int) -> list[Output]:
        _reward_field(available, self)
        return [_summed(self.name, Horizon(number("discount", self.discount, 0, 1), None))]


@dataclass(frozen=True)
class NStep(Derived):
    """The parts of an n-step target. Near an episode's end, only m < n steps are left to take.

    - `n_step_return`: the discounted sum of the next m rewards.
    - `n_step_discount`: `discount ** m`, or 0 if the episode terminates within those steps.
    - `n_step_<field>`: each of `fields`, m steps later.
    """

    n: int
    discount: float
    _: KW_ONLY
    fields: str | Sequence[str] = "observation"
    name: str = "n_step"

    def outputs(self, available: Available, seed: int) -> list[Output]:
        horizon = Horizon(number("discount", self.discount, 0, 1), whole_number("n", self.n, 1))
        dtype = computed_dtype(_reward_field(available, self))
        discount = Rule(Value.DISCOUNT, ahead=self.n, discount=self.discount)
        ahead = Rule(step=Step.AHEAD, ahead=self.n)
        return [
            _summed(f"{self.name}_return", horizon),
            Output(f"{self.name}_discount", partial(self._discount, dtype), rule=discount),
            *(
                Output(
                    f"{self.name}_{field}",
                    partial(self._later, field),
                    field,
                    later=True,
                    rule=ahead,
                )
                for field in available.expand_all(self.fields)
            ),
        ]

    def _discount(self, dtype: np.dtype, span: Span) -> MaskedValues:
        source = span.segments.source
        left = span.per_segment(source.lengths) - span.steps
        bootstraps = (left > self.n) | ~span.per_segment(source.terminated)
        discounts = np.where(bootstraps, np.float64(self.discount) ** np.minimum(left, self.n), 0)
        return span.computed(discounts.astype(dtype), span.mask)

    def _later(self, field: str, span: Span) -> MaskedValues:
        steps = np.minimum(span.steps + self.n, span.per_segment(span.segments.source.lengths))
        return span.later(field, steps, span.mask)


def _summed(name: str, horizon: Horizon) -> Output:
    return Output(name, lambda span: span.summed(horizon), horizon=horizon, rule=Rule())


def _reward_field(available: Available, derived: Derived) -> Field:
    if "reward" not in available.numeric:
        raise UsageError(
            f"{type(derived).__name__} needs a field 'reward', which these episodes lack. If the "
            "logs have one under another name, give it as roles.reward in a recipe."
        )
    return available.numeric["reward"]
