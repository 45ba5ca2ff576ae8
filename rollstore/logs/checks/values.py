"""Checks on the values and the length of an episode."""

from collections.abc import Callable, Iterator
from math import inf

import numpy as np

from rollstore.cameras.decoding import failures
from rollstore.episode import Bools, Episodes, Ints, Values, is_core, under
from rollstore.errors import SourceError, listing, suggestion
from rollstore.logs.arrays import all_in_row, slabs
from rollstore.logs.checks.base import CheckInput, Failure, first_rows
from rollstore.recipe import Bound

Test = Callable[[Values], Bools]


def finite(inputs: CheckInput) -> Iterator[Failure]:
    """Fails the episodes with NaN or infinity in an observation, an action or a reward."""
    for name, values in inputs.episodes.data.items():
        if is_core(name) and values.dtype.kind in "fc":
            yield from _failures(inputs.episodes, name, np.isfinite, "finite numbers")


def frames(inputs: CheckInput) -> Iterator[Failure]:
    """Fails the episodes with a frame that is missing, or that does not decode."""
    episodes, expected = inputs.episodes, "a frame for each step"
    for name in episodes.signature.cameras:
        steps = episodes.data[name]
        failed = failures(np.concatenate([steps, episodes.final.get(name, steps[:0])]))
        rows = np.array(sorted(failed), np.int64)
        for episode, row, step in first_rows(episodes, rows[rows < len(steps)]):
            yield Failure(episode, name, expected, f"{failed[row]} at step {step}")
        for row in rows[rows >= len(steps)].tolist():
            yield Failure(row - len(steps), name, expected, f"{failed[row]} after the last step")


def length(inputs: CheckInput) -> Iterator[Failure]:
    """Fails the episodes whose length is outside the recipe's `bounds.length`."""
    if (bound := inputs.recipe.bounds.get("length")) is not None:
        lengths = inputs.episodes.lengths
        for i in np.flatnonzero(~_within(bound)(lengths)).tolist():
            yield Failure(
                i, None, expected=f"a length {_describe(bound)}", found=f"{lengths[i]} steps"
            )


def bounds(inputs: CheckInput) -> Iterator[Failure]:
    """Fails the episodes with a value outside the recipe's bounds for its field."""
    numeric = [name for name, values in inputs.episodes.data.items() if values.dtype.kind in "biuf"]
    for group, bound in inputs.recipe.bounds.items():
        if group == "length":
            continue
        if not (names := [name for name in numeric if under(name, group)]):
            raise SourceError(
                f"The recipe has bounds for '{group}', and there is no such field of numbers."
                f"{suggestion(group, numeric)} The fields are {listing(numeric)}."
            )
        for name in names:
            yield from _failures(
                inputs.episodes, name, _within(bound), f"values {_describe(bound)}"
            )


def _within(bound: Bound) -> Test:
    low = -inf if bound.min is None else bound.min
    high = inf if bound.max is None else bound.max
    return lambda values: (values >= low) & (values <= high)


def _describe(bound: Bound) -> str:
    sides = {"at least": bound.min, "at most": bound.max}
    return "of " + " and ".join(f"{word} {n:g}" for word, n in sides.items() if n is not None)


def _failures(episodes: Episodes, name: str, test: Test, expected: str) -> Iterator[Failure]:
    values = episodes.data[name]
    for episode, row, step in first_rows(episodes, _failing_rows(values, test)):
        found = f"{_culprit(values[row], test)} at step {step}"
        yield Failure(episode, name, expected=expected, found=found)
    final = episodes.final.get(name, values[:0])
    for episode in _failing_rows(final, test).tolist():
        found = f"{_culprit(final[episode], test)} after the last step"
        yield Failure(episode, name, expected=expected, found=found)


def _failing_rows(values: Values, test: Test) -> Ints:
    found = [np.zeros(0, np.int64)]
    for span in slabs(values):
        passed = test(values[span])
        if not passed.all():
            found.append(span.start + np.flatnonzero(~all_in_row(passed)))
    return np.concatenate(found)


def _culprit(row: Values, test: Test) -> str:
    """The first value of a row that fails the test, in words."""
    values = np.ravel(row)
    value = values[~test(values)][0]
    if np.isnan(value):
        return "NaN"
    return "infinity" if np.isinf(value) else str(value)
