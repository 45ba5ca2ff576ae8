"""Turning one environment's steps into episodes for a writer or a buffer."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np
from gymnasium import Space, spaces

from rollstore.episode import NEXT, Values
from rollstore.errors import UsageError
from rollstore.steps import as_array

# Copies an observation or an action into the fields that it is stored as.
Copier = Callable[[Any], dict[str, Values]]


class WriterOrBuffer(Protocol):
    def add(self, episode: Mapping[str, Any], /) -> object: ...


class EpisodeRecorder:
    """Records the episodes of one environment.

    A buffer gets each step as it happens, and a writer each episode as it ends.
    """

    def __init__(
        self,
        sink: WriterOrBuffer,
        observations: Space[Any] | Copier,
        actions: Space[Any] | Copier,
        meta: Mapping[str, Any] | None = None,
    ) -> None:
        """`meta` describes every episode, and only a writer keeps it."""
        if not callable(getattr(sink, "add", None)):
            raise UsageError(f"Steps are recorded into a writer or a replay buffer, not {sink!r}.")
        self._sink: Any = sink
        self._stepwise = hasattr(sink, "add_step")
        self._copy_observation = _copier("observation", observations)
        self._copy_action = _copier("action", actions)
        self._meta = {"meta": meta} if meta else {}
        self._name = uuid.uuid4().hex
        self._observation: dict[str, Values] | None = None  # None between episodes.
        self._steps: list[dict[str, Values]] = []

    def begin(self, observation: Any) -> None:
        try:
            self.end_episode()
        finally:
            self._observation = self._copy_observation(observation)

    def copy_action(self, action: Any) -> dict[str, Values]:
        """Copy an action before the step, because some environments clip it in place."""
        return self._copy_action(action)

    def step(
        self,
        action: dict[str, Values],
        observation: Any,
        reward: Any,
        terminated: Any,
        truncated: Any,
    ) -> None:
        if self._observation is None:  # The environment was stepped past its end.
            return
        following = self._copy_observation(observation)
        step = step_of(self._observation, action, following, reward, terminated, truncated)
        self._observation = following
        if self._stepwise:
            try:
                self._sink.add_step(step, self._name)
            except BaseException:
                self.end_episode()  # Or the episode would go on with a step missing.
                raise
        else:
            self._steps.append(step)
        if terminated or truncated:
            self.end_episode()

    def end_episode(self) -> None:
        """End the episode where it stands."""
        steps, self._steps, self._observation = self._steps, [], None
        if self._stepwise:
            self._sink.end(self._name)
        elif steps:
            fields = {name: [step[name] for step in steps] for name in steps[0]}
            self._sink.add(fields | self._meta)

    def flush(self) -> None:
        """Commit a writer's episodes. In an asynchronous worker, nothing else would."""
        if hasattr(self._sink, "flush"):
            self._sink.flush()


def step_of(
    observation: Mapping[str, Values],
    action: Mapping[str, Values],
    following: Mapping[str, Values],
    reward: Any,
    terminated: Any,
    truncated: Any,
) -> dict[str, Any]:
    """A step of one environment or of many, as a writer or a buffer takes it."""
    return {
        **observation,
        **{NEXT + name: values for name, values in following.items()},
        **action,
        "reward": np.array(reward, np.float64).tolist(),  # A Python float fits any float dtype.
        "terminated": np.array(terminated, bool),
        "truncated": np.array(truncated, bool),
    }


def _copier(role: str, space: Space[Any] | Copier) -> Copier:
    if not isinstance(space, Space):
        return space
    return partial(_copy, role, require_fixed_shape(space))


def _copy(role: str, space: Space[Any], value: Any) -> dict[str, Values]:
    return dict(copy_fields(role, value, space))


def _members(space: Space[Any]) -> list[tuple[Any, Space[Any]]] | None:
    """The keys and subspaces of a Dict or a Tuple space. None for any other space."""
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    return list(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def leaf_spaces(name: str, space: Space[Any]) -> Iterator[tuple[str, Space[Any]]]:
    """Each space that has no members, under its dotted name."""
    if (members := _members(space)) is None:
        yield name, space
    for key, member in members or ():
        yield from leaf_spaces(f"{name}.{key}", member)


def require_fixed_shape(space: Space[Any]) -> Space[Any]:
    if (members := _members(space)) is not None:
        for _, member in members:
            require_fixed_shape(member)
    elif isinstance(space, spaces.Sequence | spaces.Graph | spaces.OneOf):
        raise UsageError(
            f"The values of {space} have no fixed shape, so they cannot be recorded. Wrap the "
            "environment so that they do."
        )
    return space


def copy_fields(name: str, value: Any, space: Space[Any]) -> Iterator[tuple[str, Any]]:
    """Copy each leaf of a value, under its dotted name and in its space's dtype.

    Environments and policies often give another dtype than the one that the space declares.
    """
    if (members := _members(space)) is not None:
        for key, member in members:
            yield from copy_fields(f"{name}.{key}", value[key], member)
    elif isinstance(value, bytes | bytearray):  # A JPEG or PNG file, which a writer keeps.
        yield name, bytes(value)
    else:
        yield name, np.array(as_array(name, value), None if space.shape is None else space.dtype)
