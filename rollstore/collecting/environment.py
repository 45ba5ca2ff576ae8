"""One environment's steps, on their way to a writer or a buffer."""

import uuid
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np
from gymnasium import Space, spaces

from rollstore.episode import NEXT, Values
from rollstore.errors import UsageError
from rollstore.steps import as_array


class WriterOrBuffer(Protocol):
    def add(self, episode: Mapping[str, Any], /) -> object: ...


class Track:
    """A buffer gets each step as it happens, and a writer each episode as it ends."""

    def __init__(
        self, sink: WriterOrBuffer, observation_space: Space[Any], action_space: Space[Any]
    ) -> None:
        if not callable(getattr(sink, "add", None)):
            raise UsageError(f"Steps are recorded into a writer or a replay buffer, not {sink!r}.")
        self._sink: Any = sink
        self._stepwise = hasattr(sink, "add_step")
        self._observation_space, self._action_space = observation_space, action_space
        for space in (observation_space, action_space):
            _require_fixed(space)
        self._name = uuid.uuid4().hex
        self._observation: dict[str, Values] | None = None  # None between episodes.
        self._steps: list[dict[str, Values]] = []

    def begin(self, observation: Any) -> None:
        try:
            self.cut()
        finally:
            self._observation = dict(_copies("observation", observation, self._observation_space))

    def copy_of(self, action: Any) -> dict[str, Values]:
        """To be taken before the step, because some environments clip an action in place."""
        return dict(_copies("action", action, self._action_space))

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
        following = dict(_copies("observation", observation, self._observation_space))
        step = {
            **self._observation,
            **{NEXT + name: values for name, values in following.items()},
            **action,
            "reward": np.array(reward, np.float64).tolist(),  # Which fits a field of any float.
            "terminated": np.array(terminated, bool),
            "truncated": np.array(truncated, bool),
        }
        self._observation = following
        if self._stepwise:
            try:
                self._sink.add_step(step, self._name)
            except BaseException:
                self.cut()  # Or the episode would go on with a step missing.
                raise
        else:
            self._steps.append(step)
        if terminated or truncated:
            self.cut()

    def cut(self) -> None:
        """End the episode where it stands."""
        steps, self._steps, self._observation = self._steps, [], None
        if self._stepwise:
            self._sink.end(self._name)
        elif steps:
            self._sink.add({name: [step[name] for step in steps] for name in steps[0]})

    def flush(self) -> None:
        """In a worker of an asynchronous environment, nothing else would commit."""
        if hasattr(self._sink, "flush"):
            self._sink.flush()


def _members(space: Space[Any]) -> list[tuple[Any, Space[Any]]] | None:
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    return list(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def _require_fixed(space: Space[Any]) -> None:
    if (members := _members(space)) is not None:
        for _, member in members:
            _require_fixed(member)
    elif space.shape is None and not isinstance(space, spaces.Text):
        raise UsageError(
            f"The values of {space} have no fixed shape, so they cannot be recorded. Wrap the "
            "environment so that they do."
        )


def _copies(name: str, value: Any, space: Space[Any]) -> Iterator[tuple[str, Values]]:
    """In the dtype that the space declares, which environments and policies often stray from."""
    if (members := _members(space)) is not None:
        for key, member in members:
            yield from _copies(f"{name}.{key}", value[key], member)
    else:
        yield name, np.array(as_array(name, value), None if space.shape is None else space.dtype)
