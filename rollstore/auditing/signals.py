"""Signals: fields of numbers, read a block at a time, and what is measured of each stretch."""

from collections.abc import Iterator
from functools import cached_property
from math import prod

import numpy as np

from rollstore.auditing.stretches import Stretches
from rollstore.episode import Floats, Values, groups_of, ranges
from rollstore.storage.selection import Selection

_BLOCK_VALUES = 1 << 19  # Few enough that a block and its changes stay in the processor's cache.

Measures = dict[str, Floats]  # Each has a row for each entry, and a column for each stretch.


class Block:
    """Some stretches of a signal, end to end. Arrays have the shape (entries, steps)."""

    def __init__(self, stretches: Stretches, rows: Values) -> None:
        self.stretches = stretches
        exact = np.result_type(rows, np.float32)
        self.stored = np.ascontiguousarray(rows.reshape(len(rows), -1).T, exact)
        self.values = self.stored  # What is measured. It has 0 for a value that is not finite.
        if not np.isfinite(self.values.sum()):
            self.values = np.nan_to_num(self.values, posinf=0, neginf=0)

    @cached_property
    def changes(self) -> Values:
        """How far each value is from the one before. A stretch's first step takes its second's."""
        changes, starts = np.empty_like(self.values), self.stretches.starts
        np.subtract(self.values[:, 1:], self.values[:, :-1], out=changes[:, 1:])
        changes[:, starts] = changes[:, starts + 1]
        np.abs(changes, out=changes)
        return changes

    @cached_property
    def bends(self) -> Values:
        """How sharply each value turns: the size of its second difference."""
        _, before, after, _ = self._neighbours
        return np.asarray(np.abs(before + after - 2 * self.values))

    @cached_property
    def leaps(self) -> Values:
        """How far each value is from the median of five steps. A lasting change gives 0."""
        a, b, c, d = self._neighbours
        one = np.maximum(np.minimum(a, b), np.minimum(c, d))
        other = np.minimum(np.maximum(a, b), np.maximum(c, d))
        median = self.values.clip(np.minimum(one, other), np.maximum(one, other))
        return np.asarray(np.abs(self.values - median))

    def each(self, reduction: np.ufunc, values: Values) -> Floats:
        """Reduce the steps of each stretch."""
        return np.asarray(reduction.reduceat(values, self.stretches.starts, axis=1), np.float64)

    def measures(self, roughness: bool) -> Measures:
        lengths, repeats = self.stretches.lengths, self.changes == 0
        found = {
            "range": self.each(np.maximum, self.values) - self.each(np.minimum, self.values),
            "held": np.zeros((len(self.values), len(lengths))),  # The longest run of one value.
            "steps": lengths[None].astype(np.float64),
        }
        repeating = repeats.any(axis=1)
        found["held"][repeating] = self.stretches.longest_runs(repeats[repeating])
        if roughness:
            found["jump"] = self.each(np.maximum, self.changes)
            found["leap"] = self.each(np.maximum, self.leaps)
            # A lone spike adds twice its sharpest bend to the sum, and is not jerkiness.
            bends = self.each(np.add, self.bends) - 2 * self.each(np.maximum, self.bends)
            found["bend"] = bends.clip(0) / lengths
        return found

    @cached_property
    def _neighbours(self) -> list[Values]:
        """The values 2 and 1 steps before, and 1 and 2 after. At an end they come from within."""
        firsts = self.stretches.starts
        lasts, found = firsts + self.stretches.lengths - 1, []
        for shift in (-2, -1, 1, 2):
            found.append(np.roll(self.values, -shift, axis=1))
            for step in range(abs(shift)):
                at = firsts + step if shift < 0 else lasts - step
                found[-1][:, at] = self.values[:, at - shift]
        return found


class Signal:
    """A field of numbers in the episodes of a selection."""

    def __init__(self, selection: Selection, name: str) -> None:
        self.name, self.field = name, selection.fields[name]
        self._rows, self._firsts = selection.rows(name)

    def read(self, stretches: Stretches) -> Block:
        firsts = self._firsts[stretches.episodes] + stretches.firsts
        return Block(stretches, self._rows.take(ranges(firsts, stretches.lengths)))

    def blocks(self, stretches: Stretches) -> Iterator[Block]:
        steps = max(_BLOCK_VALUES // prod(self.field.shape), 1)
        return (self.read(stretches[group]) for group in groups_of(stretches.lengths, steps))

    def entry_name(self, entry: int) -> str:
        """An entry as one would index it, such as `action[6]`."""
        if prod(self.field.shape) == 1:
            return self.name
        return f"{self.name}{list(map(int, np.unravel_index(entry, self.field.shape)))}"
