"""Checks on episodes. One that fails is quarantined, and the others go on."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rollstore.episode import Bools, Episodes, Ints, Schema, Values, is_core
from rollstore.tasks.arrays import all_in_row, slabs
from rollstore.tasks.findings import Findings


class Failure(NamedTuple):
    episode: int  # Its position among the episodes checked.
    field: str | None
    expected: str
    found: str


def check_finite(episodes: Episodes) -> Iterator[Failure]:
    for name, values in episodes.data.items():
        if not is_core(name) or values.dtype.kind not in "fc":
            continue
        rows = _non_finite_rows(values)
        owners, firsts = np.unique(episodes.starts.searchsorted(rows, "right") - 1, True)
        for episode, row in zip(owners.tolist(), rows[firsts].tolist(), strict=True):
            where = f"at step {row - episodes.starts[episode]}"
            yield Failure(episode, name, "finite numbers", f"{_culprit(values[row])} {where}")
        final = episodes.final.get(name, values[:0])
        for episode in _non_finite_rows(final).tolist():
            found = f"{_culprit(final[episode])} after the last step"
            yield Failure(episode, name, "finite numbers", found)


CHECKS: dict[str, Callable[[Episodes], Iterator[Failure]]] = {"finite": check_finite}


def validate(episodes: Episodes, source_rows: Ints, findings: Findings) -> Bools:
    """Which episodes pass. Each of the others is quarantined for the first check that it fails."""
    passed = np.ones(len(episodes), bool)
    for name, check in CHECKS.items():
        for i, field, expected, found in check(episodes):
            if passed[i]:
                passed[i] = False
                start, length = int(source_rows[i]), int(episodes.lengths[i])
                findings.reject(start, length, name, field, expected, found)
    return passed


def schema_difference(expected: Schema, found: Schema) -> tuple[str, str, str] | None:
    """The first field on which two schemas disagree, and what each has for it."""
    for name in sorted({*expected, *found}):
        if expected.get(name) != found.get(name):
            return name, str(expected.get(name, "no such field")), str(found.get(name, "none"))
    return None


def _non_finite_rows(values: Values) -> Ints:
    found = [np.zeros(0, np.int64)]
    for span in slabs(values):
        finite = np.isfinite(values[span])
        if not finite.all():
            found.append(span.start + np.flatnonzero(~all_in_row(finite)))
    return np.concatenate(found)


def _culprit(row: Values) -> str:
    return "NaN" if np.isnan(row).any() else "infinity"
