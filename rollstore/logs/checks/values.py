"""Checks on the values and the length of an episode."""

from collections.abc import Callable, Iterator
from math import inf

import numpy as np

from rollstore.episode import Bools, Episodes, Ints, Values, is_core, under
from rollstore.errors import SourceError, listing, suggestion
from rollstore.logs.arrays import all_in_row, slabs
from rollstore.logs.checks.base import CheckInput, Failure, first_rows
from rollstore.recipe import Bound

Test = Callable[[Values], Bools]


def finite(block: CheckInput) -> Iterator[Failure]:
    for name, values in block.episodes.data.items():
        if is_core(name) and values.dtype.kind in "fc":
            yield from _failures(block.episodes, name, np.isfinite, "finite numbers")


def length(block: CheckInput) -> Iterator[Failure]:
    if (bound := block.recipe.bounds.get("length")) is not None:
        lengths = block.episodes.lengths
        for i in np.flatnonzero(~_within(bound)(lengths)).tolist():
            yield Failure(i, None, f"a length {_describe(bound)}", f"{lengths[i]} steps")


def bounds(block: CheckInput) -> Iterator[Failure]:
    numeric = [name for name, values in block.episodes.data.items() if values.dtype.kind in "biuf"]
    for group, bound in block.recipe.bounds.items():
        if group == "length":
            continue
        if not (names := [name for name in numeric if under(name, group)]):
            raise SourceError(
                f"The recipe has bounds for '{group}', and there is no such field of numbers."
                f"{suggestion(group, numeric)} The fields are {listing(numeric)}."
            )
        for name in names:
            yield from _failures(block.episodes, name, _within(bound), f"values {_describe(bound)}")


def _within(bound: Bound) -> Test:
    low, high = -inf if bound.min is None else bound.min, inf if bound.max is None else bound.max
    return lambda values: (values >= low) & (values <= high)


def _describe(bound: Bound) -> str:
    sides = {"at least": bound.min, "at most": bound.max}
    return "of " + " and ".join(f"{word} {n:g}" for word, n in sides.items() if n is not None)


def _failures(episodes: Episodes, name: str, test: Test, expected: str) -> Iterator[Failure]:
    values = episodes.data[name]
    for episode, row, step in first_rows(episodes, _failing_rows(values, test)):
        yield Failure(episode, name, expected, f"{_culprit(values[row], test)} at step {step}")
    final = episodes.final.get(name, values[:0])
    for episode in _failing_rows(final, test).tolist():
        yield Failure(
            episode, name, expected, f"{_culprit(final[episode], test)} after the last step"
        )


def _failing_rows(values: Values, test: Test) -> Ints:
    found = [np.zeros(0, np.int64)]
    for span in slabs(values):
        passed = test(values[span])
        if not passed.all():
            found.append(span.start + np.flatnonzero(~all_in_row(passed)))
    return np.concatenate(found)


def _culprit(row: Values, test: Test) -> str:
    values = np.ravel(row)
    value = values[~test(values)][0]
    return "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else str(value)
