"""Pauses: runs of steps in which a field hardly changes."""

from collections.abc import Iterator

import numpy as np

from rollstore.auditing.findings import Finding, finding, span
from rollstore.auditing.scores import ALARM, standing_out
from rollstore.auditing.stretches import Stretches
from rollstore.episode import Floats, Ints
from rollstore.units import counted

# The share of the usual motion below which a step is still. Where episodes often settle at their
# goal, the first level is common, and only a dead stop stands out.
_LEVELS = {"hardly changes": 0.1, "does not change": 0.0001}
_BRIEF_STEPS, _BRIEF_SHARE = 2, 0.05  # A pause that is as brief as either of these matters little.


class Pauses:
    """The longest pause of each stretch, at each level of stillness."""

    def __init__(self) -> None:
        self._spans: dict[str, list[tuple[Ints, Ints]]] = {words: [] for words in _LEVELS}

    def add(self, stretches: Stretches, motion: Floats) -> None:
        """`motion` has a value for each step of the stretches, and is usually about 1."""
        for words, level in _LEVELS.items():
            still = motion < level
            still[1:-1] |= still[:-2] & still[2:]  # A video's key frames differ in a still scene.
            self._spans[words].append(stretches.longest_spans(still))

    def findings(self, check: str, name: str, added: Stretches, rare: float) -> Iterator[Finding]:
        floor = max(_BRIEF_STEPS, _BRIEF_SHARE * float(np.median(added.lengths)))
        for words, spans in self._spans.items():
            starts, lengths = map(np.concatenate, zip(*spans, strict=True))
            scores = standing_out(np.log(lengths + floor), rare)
            usual = counted(int(np.median(lengths)), "step")
            for i in np.flatnonzero(scores >= ALARM):
                steps = starts[i], starts[i] + lengths[i]
                detail = f"{name} {words} {span(*steps)}. The longest pause is usually {usual}."
                yield finding(added.ids[i], check, name, scores[i], detail, steps)
