"""Signals: fields of numbers, read a block at a time, and what is measured of each stretch."""

from collections.abc import Iterator
from functools import cached_property
from math import prod

import numpy as np

from rollstore.auditing.stretches import Stretches
from rollstore.episode import ALIVE, Bools, Field, Floats, Ints, Values, groups_of, ranges
from rollstore.storage.parts.images import PixelRows
from rollstore.storage.parts.rows import PartRows
from rollstore.storage.selection import Selection

_BLOCK_VALUES = 1 << 19  # Few enough that a block and its changes stay in the processor's cache.

Measures = dict[str, Floats]  # Each has a row for each entry, and a column for each stretch.


class Block:
    """Some stretches of a signal, end to end. Arrays have the shape (entries, steps)."""

    def __init__(self, stretches: Stretches, rows: Values, alive: Bools | None = None) -> None:
        """`alive` has the shape (steps, agents), if the rows have an axis of agents."""
        self.stretches = stretches
        exact = np.result_type(rows, np.float32)
        self.stored = np.ascontiguousarray(rows.reshape(len(rows), -1).T, exact)
        self.values = self.stored  # What is measured. It has 0 for a value that is not finite.
        if not np.isfinite(self.values.sum()):
            self.values = np.nan_to_num(self.values, posinf=0, neginf=0)
        self.alive = None  # For each value, unless every agent is alive throughout.
        if alive is not None and not alive.all():
            self.alive = alive.T.repeat(len(self.values) // alive.shape[1], axis=0)
            # An absent agent's rows are padding, and the step to or from them is no leap.
            self.values = np.take_along_axis(self.values, self._nearest_alive(self.alive), axis=1)

    @cached_property
    def changes(self) -> Values:
        """How far each value is from the one before. A stretch's first step takes its second's."""
        changes, starts = np.empty_like(self.values), self.stretches.starts
        np.subtract(self.values[:, 1:], self.values[:, :-1], out=changes[:, 1:])
        changes[:, starts] = changes[:, starts + 1]
        np.abs(changes, out=changes)
        return changes

    @cached_property
    def repeats(self) -> Bools:
        """Where a value is the same as the one before, and is not that of an absent agent."""
        repeats = np.asarray(self.changes == 0)
        return repeats if self.alive is None else repeats & self.alive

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
        lengths, repeats = self.stretches.lengths, self.repeats
        if self.alive is None:
            steps = np.tile(lengths.astype(np.float64), (len(self.values), 1))
        else:
            steps = self.each(np.add, self.alive)
        found = {
            "range": self.each(np.maximum, self.values) - self.each(np.minimum, self.values),
            "held": np.zeros((len(self.values), len(lengths))),  # The longest run of one value.
            "steps": steps,
        }
        repeating = repeats.any(axis=1)
        found["held"][repeating] = self.stretches.longest_runs(repeats[repeating])
        if roughness:
            found["jump"] = self.each(np.maximum, self.changes)
            found["leap"] = self.each(np.maximum, self.leaps)
            # A lone spike adds twice its sharpest bend to the sum, and is not jerkiness.
            bends = self.each(np.add, self.bends) - 2 * self.each(np.maximum, self.bends)
            found["bend"] = bends.clip(0) / steps.clip(1)
        return found

    def _nearest_alive(self, alive: Bools) -> Ints:
        """For each value, the last step so far at which its agent was alive, or else the first."""
        starts, lengths = self.stretches.starts, self.stretches.lengths
        steps = np.arange(alive.shape[1])
        lasts = np.repeat(starts + lengths - 1, lengths)
        joins = np.minimum.reduceat(np.where(alive, steps, lasts), starts, axis=1)
        nearest = np.where(alive, steps, joins.repeat(lengths, axis=1))
        return np.asarray(np.maximum.accumulate(nearest, axis=1))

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
        self._rows = selection.rows(name)
        self._alive = selection.rows(ALIVE) if _has_agents(selection, self.field) else None

    def read(self, stretches: Stretches) -> Block:
        def take(rows: PartRows | PixelRows, firsts: Ints) -> Values:
            starts = firsts[stretches.episodes] + stretches.firsts
            return rows.take(ranges(starts, stretches.lengths))

        return Block(stretches, take(*self._rows), take(*self._alive) if self._alive else None)

    def blocks(self, stretches: Stretches) -> Iterator[Block]:
        steps = max(_BLOCK_VALUES // prod(self.field.shape), 1)
        return (self.read(stretches[group]) for group in groups_of(stretches.lengths, steps))

    def entry_name(self, entry: int) -> str:
        """An entry as one would index it, such as `action[6]`."""
        if prod(self.field.shape) == 1:
            return self.name
        return f"{self.name}{list(map(int, np.unravel_index(entry, self.field.shape)))}"


def _has_agents(selection: Selection, field: Field) -> bool:
    """Whether a field's first axis is that of the agents in `alive`."""
    alive = selection.fields.get(ALIVE)
    if alive is None or alive.dtype != "bool" or not field.shape:
        return False
    return alive.shape == field.shape[:1]
