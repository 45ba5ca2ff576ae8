"""Logs of endless streams of episodes, whose every value shows the step and the annotations."""

from dataclasses import dataclass, fields
from itertools import count, groupby, islice

import numpy as np

LENGTHS = (5, 3, 9, 1, 4, 7, 2)
STEPS_PER_RECORDING = 100
FORMS = ("flat", "ring", "vector", "listed")
FIRST_WRITTEN = 900  # The recordings from here on are a writer's. No log gets so far.


def recording(step):
    """A step is a number: 305 is step 5 of recording 3."""
    return step // STEPS_PER_RECORDING


def length(step):
    """How long this step's episode is in the end."""
    return LENGTHS[recording(step) % len(LENGTHS)]


def is_last(step):
    return step % STEPS_PER_RECORDING + 1 == length(step)


def stream(number, stop):
    """The first steps that one environment takes."""
    firsts = count(100 * number * STEPS_PER_RECORDING, STEPS_PER_RECORDING)
    steps = (step for first in firsts for step in range(first, first + length(first)))
    return list(islice(steps, stop))


def written(number):
    """The steps of the nth episode that a writer adds."""
    first = (FIRST_WRITTEN + number) * STEPS_PER_RECORDING
    return tuple(range(first, first + min(length(first), 2)))


def actions(steps):
    return np.array(steps)[:, None] + 1


def steps_of(actions):
    return tuple((actions[:, 0] - 1).tolist())


def observations(steps):
    steps = np.array(steps, np.float32)
    return np.stack([steps + 0.5, -steps], axis=1)


def rewards(steps, version):
    return (version + (np.array(steps) % STEPS_PER_RECORDING + 1) / 16).astype(np.float32)


def extras(steps):
    return np.array(steps) + 0.25


def for_writer(steps, finals, cast):
    return {
        "observation": observations([*steps, steps[-1] + 1] if finals else steps),
        "action": actions(steps).astype("int32" if cast else "int64"),
        "reward": rewards(steps, 0),
        "terminated": np.array([is_last(step) for step in steps]),
    }


@dataclass(frozen=True)
class Log:
    """A file, after `stop` steps of each environment.

    The forms `vector` and `listed` have two environments, and so two open episodes. `ring` and
    `vector` keep their last `capacity` steps. Only `listed` has the per-episode value `note`.
    """

    form: str
    stop: int
    capacity: int = 12
    stream: int = 0
    finals: bool = True
    reward: int = 0
    extra: bool = False
    note: int = 0
    first_index: int = 0

    def __repr__(self):
        given = [f for f in fields(self)[1:] if getattr(self, f.name) != f.default]
        return (
            f"Log({self.form!r}, {', '.join(f'{f.name}={getattr(self, f.name)}' for f in given)})"
        )

    @property
    def values(self):
        """What tells its steps from the same steps in another log."""
        return self.reward, self.extra

    def lanes(self):
        """The steps of each environment that the file holds, oldest first."""
        kept = self.capacity if self.form in ("ring", "vector") else self.stop
        environments = 2 if self.form in ("vector", "listed") else 1
        return [stream(self.stream + e, self.stop)[-kept:] for e in range(environments)]

    def pieces(self):
        """The steps that it holds of each episode."""
        return [list(steps) for lane in self.lanes() for _, steps in groupby(lane, recording)]

    def holds(self, steps):
        return any(steps.issubset(piece) for piece in self.pieces())

    def tree(self):
        """What is pickled."""
        if self.form == "listed":
            return [{**self._columns(steps), "note": self.note} for steps in self.pieces()]
        lanes = [self._columns(steps) for steps in self.lanes()]
        if self.form == "flat":
            return lanes[0]
        lanes = [{key: self._ring(values) for key, values in lane.items()} for lane in lanes]
        pointer = self.stop % self.capacity
        if self.form == "ring":
            return {**lanes[0], "ptr": pointer, "size": min(self.stop, self.capacity)}
        columns = {key: np.stack([lane[key] for lane in lanes], axis=1) for key in lanes[0]}
        return {**columns, "pos": pointer, "full": self.stop >= self.capacity, "n_envs": 2}

    def _columns(self, steps):
        last = np.array([is_last(step) for step in steps])
        columns = {
            "observations": observations(steps),
            "actions": actions(steps),
            "rewards": rewards(steps, self.reward),
            "terminated": last,
            "truncated": np.zeros_like(last),
            "index": self.first_index + np.arange(len(steps)),
        }
        if self.finals:
            columns["next_observations"] = observations([step + 1 for step in steps])
        if self.extra:
            columns["extra"] = extras(steps)
        return columns

    def _ring(self, values):
        ring = np.zeros((self.capacity, *values.shape[1:]), values.dtype)
        ring[np.arange(self.stop - len(values), self.stop) % self.capacity] = values
        return ring
