"""Turning the steps of a vector environment into episodes for a writer or a buffer."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import iterate

from rollstore.collecting.environment import (
    EpisodeRecorder,
    WriterOrBuffer,
    copy_fields,
    require_fixed_shape,
    step_of,
)
from rollstore.episode import Bools, Values
from rollstore.errors import EpisodeError


class VectorStep(NamedTuple):
    """What one call of a vector environment's `step` gave."""

    observations: Any
    rewards: Values
    terminated: Bools
    truncated: Bools
    finals: Mapping[int, Any]  # For those that were reset after the step, what that replaced.
    reset_instead: Bools  # Those that were reset, and took no step.


class EpisodeRecorders:
    """Records each environment by itself, as a writer needs."""

    def __init__(self, sink: WriterOrBuffer, env: VectorEnv[Any, Any, Any]) -> None:
        self._env, spaces = env, (env.single_observation_space, env.single_action_space)
        self._recorders = [EpisodeRecorder(sink, *spaces) for _ in range(env.num_envs)]

    def begin(self, observations: Any, chosen: Bools) -> None:
        firsts = enumerate(iterate(self._env.observation_space, observations))
        call_all(partial(self._recorders[i].begin, first) for i, first in firsts if chosen[i])

    def copy_actions(self, actions: Any) -> Any:
        each = zip(self._recorders, iterate(self._env.action_space, actions), strict=True)
        return [recorder.copy_action(action) for recorder, action in each]

    def step(self, actions: Any, step: VectorStep) -> None:
        calls: list[Callable[[], None]] = []
        for i, seen in enumerate(iterate(self._env.observation_space, step.observations)):
            recorder = self._recorders[i]
            if not step.reset_instead[i]:
                outcome = step.rewards[i], step.terminated[i], step.truncated[i]
                calls.append(partial(recorder.step, actions[i], step.finals.get(i, seen), *outcome))
            if step.reset_instead[i] or i in step.finals:
                calls.append(partial(recorder.begin, seen))
        call_all(calls)

    def close(self) -> None:
        call_all([*(each.end_episode for each in self._recorders), self._recorders[0].flush])


class BatchRecorder:
    """Gives a buffer the steps of all environments in one call."""

    def __init__(self, buffer: Any, env: VectorEnv[Any, Any, Any]) -> None:
        self._buffer = buffer
        self._observation_space = require_fixed_shape(env.single_observation_space)
        self._action_space = require_fixed_shape(env.single_action_space)
        self._names = np.array([uuid.uuid4().hex for _ in range(env.num_envs)], object)
        self._observations: dict[str, Values] = {}
        self._running = np.zeros(env.num_envs, bool)  # Those that are in an episode.

    def begin(self, observations: Any, chosen: Bools) -> None:
        for name in self._names[chosen]:
            self._buffer.end(name)
        for field, values in self._copy(observations).items():
            self._observations.setdefault(field, values)[chosen] = values[chosen]
        self._running |= chosen

    def copy_actions(self, actions: Any) -> Any:
        return dict(copy_fields("action", actions, self._action_space))

    def step(self, actions: Any, step: VectorStep) -> None:
        before, self._observations = self._observations, self._copy(step.observations)
        after = self._copy(step.observations) if step.finals else self._observations
        for i, final in step.finals.items():
            for field, values in self._copy(final).items():
                after[field][i] = values
        stepped = self._running & ~step.reset_instead
        self._running = stepped & ~(step.terminated | step.truncated) | step.reset_instead
        self._running[list(step.finals)] = True

        def rows(at: Any) -> dict[str, Any]:
            seen, done, following = (
                {name: values[at] for name, values in part.items()}
                for part in (before, actions, after)
            )
            flags = step.terminated[at], step.truncated[at]
            return step_of(seen, done, following, step.rewards[at], *flags)

        def add_alone(i: int) -> None:
            try:
                self._buffer.add_step(rows(i), self._names[i])
            except BaseException:  # The episode must not go on with a step missing.
                self._buffer.end(self._names[i])
                self._running[i] = i in step.finals
                raise

        at = slice(None) if stepped.all() else np.flatnonzero(stepped)
        try:
            if stepped.any():
                self._buffer.add_steps(rows(at), self._names[at].tolist())
        except EpisodeError:  # Nothing was added, and only those at fault should lose their step.
            call_all(partial(add_alone, i) for i in np.flatnonzero(stepped).tolist())
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._running[:] = False
        for name in self._names:
            self._buffer.end(name)

    def _copy(self, observations: Any) -> dict[str, Values]:
        return dict(copy_fields("observation", observations, self._observation_space))


def call_all(calls: Iterable[Callable[[], object]]) -> None:
    """Make every call, and only then raise the first error.

    One environment's bad episode must not cost the others a step.
    """
    errors = []
    for call in calls:
        try:
            call()
        except Exception as error:
            errors.append(error)
    for other in errors[1:]:
        errors[0].add_note(f"Also: {other}")
    if errors:
        raise errors[0]
