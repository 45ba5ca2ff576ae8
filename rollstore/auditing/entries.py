"""The checks on each entry of a signal: spikes, jerks, and entries that are stuck."""

from collections.abc import Callable, Iterator

import numpy as np

from rollstore.auditing.findings import Finding, finding, span
from rollstore.auditing.scores import ALARM, RARE, Norm, all_but
from rollstore.auditing.signals import Block, Measures, Signal
from rollstore.auditing.stretches import Stretches
from rollstore.episode import Floats

# A measure gets a floor before its logarithm is taken, so that what is tiny never stands out. The
# floors of leaps and bends follow the entry's usual jump, which is why a binary gripper is quiet.
_BEND_FLOOR = 0.1
_RANGE_FLOOR = 0.005  # Of the usual range.
_HELD_FLOOR = 0.1  # Of a stretch's steps.
_CHANCE_STEPS = 20  # Added to a stretch's steps, since a few values in a row are equal by chance.
_DEAD_RANGE = 0.01  # Of the usual range. An entry that moves more than this is not dead.
_DEAD_STEPS = 0.5  # Of the usual length. A shorter episode may end before the entry moves.
_DEAD_SPREAD = 0.3  # The least. A binary entry's range never varies, and that proves little.

Told = tuple[str, int, int]  # The end of a sentence about an entry, and the steps that it is about.


class _Check:
    """One measure of each entry, with its norm in a sample."""

    def __init__(
        self,
        name: str,
        measure: Callable[[Measures], Floats],
        tell: Callable[[Block, int], Told],
        sample: Measures,
        **limits: float,
    ) -> None:
        self.name, self.tell, self._measure = name, tell, measure
        measured = measure(sample)
        self._norm = Norm.of(measured, **limits)
        # Among hundreds of entries, most episodes can have one that stands out. That is normal.
        worst = self._norm.score(measured).max(axis=0)
        self._allowance = (all_but(worst, RARE) - ALARM / 2).clip(0)

    def scores(self, measures: Measures) -> Floats:
        return np.asarray(self._norm.score(self._measure(measures)) - self._allowance)


class EntryChecks:
    """Judges stretches of a signal by the norms of a sample of them."""

    def __init__(self, signal: Signal, sample: Measures) -> None:
        self._signal = signal
        self._usual = {name: all_but(values, 1 / 2) for name, values in sample.items()}
        # Many entries rest in a few episodes, so one counts as stuck only if that is rarer still.
        alone = min(RARE, 0.5 / np.sqrt(sample["steps"].shape[1]))
        self._checks = [
            _Check(
                "stuck", self._deadness, self._tell_dead, sample, rare=alone, least=_DEAD_SPREAD
            ),
            _Check("stuck", self._holding, self._tell_held, sample, rare=alone),
        ]
        if "jump" in sample:
            jumps, largest = all_but(sample["jump"], RARE), sample["jump"].max(1, keepdims=True)
            self._jump = np.where(jumps > 0, jumps, np.where(largest > 0, largest, 1))
            self._checks += [
                _Check("spike", self._spikiness, self._tell_spike, sample),
                _Check("jerk", self._jerkiness, self._tell_jerk, sample),
            ]

    def findings(self, stretches: Stretches, measures: Measures) -> Iterator[Finding]:
        for check in self._checks:
            scores = check.scores(measures)
            for i in np.flatnonzero(scores.max(axis=0) >= ALARM):
                yield self._finding(check, stretches[i : i + 1], scores[:, i])

    def _finding(self, check: _Check, stretch: Stretches, scores: Floats) -> Finding:
        # The jerk check has one more score after those of the entries, which is of them all.
        worst = np.argsort(-scores[: len(self._usual["range"])], kind="stable")
        entries = worst[: max(np.count_nonzero(scores[worst] >= ALARM), 1)]
        words, start, stop = check.tell(self._signal.read(stretch), int(entries[0]))
        detail = f"{self._signal.entry_name(entries[0])} {words}."
        if len(entries) > 1:
            detail += f" It is the worst of {len(entries)} entries."
        steps = start, stop
        name = self._signal.name
        return finding(stretch.ids[0], check.name, name, scores.max(), detail, steps, entries)

    def _deadness(self, measures: Measures) -> Floats:
        """High if an entry hardly moves in a whole stretch."""
        share = measures["range"] / self._usual["range"]
        is_dead = (share < _DEAD_RANGE) & (measures["steps"] >= _DEAD_STEPS * self._usual["steps"])
        return np.where(is_dead, -np.log(share + _RANGE_FLOOR), 0)

    def _holding(self, measures: Measures) -> Floats:
        """High if an entry keeps exactly one value for much of a stretch."""
        steps = np.maximum(measures["steps"], self._usual["steps"]) + _CHANCE_STEPS
        return np.asarray(np.log(measures["held"] / steps + _HELD_FLOOR))

    def _spikiness(self, measures: Measures) -> Floats:
        return np.log(measures["leap"] / self._jump + 1)

    def _jerkiness(self, measures: Measures) -> Floats:
        """Each entry's, and then that of all together, which varies less between episodes."""
        each = np.log(measures["bend"] / self._jump + _BEND_FLOOR)
        moving = self._usual["bend"][:, 0] > 0
        return np.vstack([each, each[moving].mean(axis=0)]) if moving.any() else each

    def _tell_dead(self, block: Block, entry: int) -> Told:
        start, stop = _in_episode(block, 0, block.values.shape[1])
        step = 0 if block.alive is None else block.alive[entry].argmax()
        words = f"stays at {block.stored[entry, step]:.3g} {span(start, stop)}"
        return f"{words}. It usually moves by {self._usual['range'][entry, 0]:.3g}", start, stop

    def _tell_held(self, block: Block, entry: int) -> Told:
        (first,), (length,) = block.stretches.longest_spans(block.repeats[entry])
        value = block.stored[entry, first - block.stretches.firsts[0]]
        start, stop = max(first - 1, block.stretches.firsts[0]), first + length
        return f"stays at {value:.3g} {span(start, stop)}, far longer than usual", start, stop

    def _tell_spike(self, block: Block, entry: int) -> Told:
        step = int(block.leaps[entry].argmax())
        start, stop = _in_episode(block, step, step + 1)
        if not np.isfinite(value := block.stored[entry, step]):
            return f"is {value} {span(start, stop)}", start, stop
        words = f"leaps by {block.leaps[entry, step]:.3g} to {value:.3g}"
        usual = f"It seldom changes by more than {self._jump[entry, 0]:.3g} in a step"
        return f"{words} {span(start, stop)}. {usual}", start, stop

    def _tell_jerk(self, block: Block, entry: int) -> Told:
        bends, usual = block.bends[entry], self._usual["bend"][entry, 0]
        # The steps over which the bends most exceed a level between this stretch's and the usual.
        excess = np.append(0, np.cumsum(bends - (bends.mean() + usual) / 2))
        last = max(int((excess - np.minimum.accumulate(excess)).argmax()), 1)
        first = int(excess[:last].argmin())
        start, stop = _in_episode(block, first, last)
        how = f"{bends[first:last].mean() / usual:,.1f} times as jerky as usual"
        return f"is {how if usual else 'jerky'} {span(start, stop)}", start, stop


def _in_episode(block: Block, start: int, stop: int) -> tuple[int, int]:
    first = int(block.stretches.firsts[0])
    return first + start, first + stop
