"""Pauses: runs of steps in which a field hardly changes."""

from collections.abc import Iterator

import numpy as np

from rollstore.auditing.findings import Finding, finding, span
from rollstore.auditing.scores import ALARM, RARE, standing_out
from rollstore.auditing.stretches import Stretches
from rollstore.episode import Bools, Floats, Ints, ranges
from rollstore.units import counted

# The share of the usual motion below which a step is still, by the words that a finding uses. Where
# episodes often settle at their goal, slow steps are common, and only a dead stop stands out.
_SLOW, _STOPPED = "hardly changes", "does not change"
_LEVELS = {_STOPPED: 0.0001, _SLOW: 0.1}
_MOVING = 0.5  # The share of the usual motion from which a camera should show it.
_BRIEF_STEPS, _BRIEF_SHARE = 2, 0.05  # A pause that is as brief as either of these matters little.


class Pauses:
    """The longest pause of each stretch, at each level of stillness."""

    def __init__(self) -> None:
        self._spans: dict[str, list[tuple[Ints, ...]]] = {words: [] for words in _LEVELS}

    def add(self, stretches: Stretches, motion: Floats, excused: Bools | None = None) -> None:
        """`motion` has a value for each step of the stretches, and is usually about 1.

        Steps that are `excused` do not count towards a pause's score.
        """
        for words, level in _LEVELS.items():
            still = motion < level
            if words == _SLOW:  # A video's key frames differ even where the scene is still.
                still[1:-1] |= still[:-2] & still[2:]
            starts, lengths = stretches.longest_spans(still)
            counts = lengths
            if excused is not None:
                sums, at = np.append(0, np.cumsum(~excused)), stretches.starts - stretches.firsts
                counts = sums[at + starts + lengths] - sums[at + starts]
            self._spans[words].append((starts, lengths, counts))

    def findings(self, check: str, name: str, added: Stretches, rare: float) -> Iterator[Finding]:
        """A dead stop is normal if more than the `rare` share of the stretches have one."""
        floor = max(_BRIEF_STEPS, _BRIEF_SHARE * float(np.median(added.lengths)))
        for words, spans in self._spans.items():
            starts, lengths, counts = map(np.concatenate, zip(*spans, strict=True))
            scores = standing_out(np.log(counts + floor), rare if words == _STOPPED else RARE)
            usual = "Most episodes have no such pause"
            if longest := int(np.median(lengths)):
                usual = f"The longest such pause is usually {counted(longest, 'step')}"
            for i in np.flatnonzero(scores >= ALARM):
                steps = starts[i], starts[i] + lengths[i]
                detail = f"{name} {words} {span(*steps)}. {usual}."
                yield finding(added.ids[i], check, name, scores[i], detail, steps)


class Rest:
    """The steps at which no signal moves much, so that no camera needs to either."""

    def __init__(self, lengths: Ints, wanted: bool) -> None:
        self._lengths, self._starts = lengths, np.cumsum(lengths) - lengths
        self._seen = np.zeros(len(lengths), bool)  # The episodes in which a signal was measured.
        self._moving = np.zeros(lengths.sum() if wanted else 0, bool)

    def add(self, stretches: Stretches, motion: Floats) -> None:
        if len(self._moving):
            steps = ranges(self._starts[stretches.episodes] + stretches.firsts, stretches.lengths)
            self._moving[steps] |= motion >= _MOVING
            self._seen[stretches.episodes] = True

    def steps(self) -> Bools:
        """A flag for each step of the selection."""
        return np.asarray(~self._moving & np.repeat(self._seen, self._lengths))
