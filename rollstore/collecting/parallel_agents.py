"""Recording a parallel environment of PettingZoo, with its agents stacked on one axis."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from pettingzoo.utils.wrappers import BaseParallelWrapper

from rollstore.collecting.environment import (
    EpisodeRecorder,
    WriterOrBuffer,
    copy_fields,
    leaf_spaces,
    require_fixed_shape,
)
from rollstore.collecting.vector import call_all
from rollstore.episode import Values
from rollstore.errors import EpisodeError, UsageError


class ParallelRecordingWrapper(BaseParallelWrapper):  # type: ignore[misc]
    """The axis has the order of `possible_agents`, and holds zeros where an agent is absent."""

    def __init__(self, env: Any, sink: WriterOrBuffer) -> None:
        super().__init__(env)
        self._names = list(getattr(env, "possible_agents", ()))
        if not self._names:
            raise UsageError(
                f"{env} has no possible_agents, so its agents have no fixed places. Set it to a "
                "list of all that can appear."
            )
        self._recorder = EpisodeRecorder(
            sink,
            _AgentFields("observation", {a: env.observation_space(a) for a in self._names}),
            _AgentFields("action", {a: env.action_space(a) for a in self._names}),
            meta={"agents": list(map(str, self._names))},
        )

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        self._recorder.begin(observations)
        return observations, infos

    def step(self, actions: Any) -> Any:
        acting = {a: actions[a] for a in self.env.agents if actions.get(a) is not None}
        copies = self._recorder.copy_action(acting)
        outcome = observations, rewards, *flags, _ = self.env.step(actions)
        alive = np.array([name in acting for name in self._names])
        terminated, truncated = (self._each(flag, bool)[:, 0] for flag in flags)
        done = terminated | truncated
        ended = all(done[self._names.index(name)] for name in self.env.agents)
        timed_out = ended and (truncated & alive).any()
        self._recorder.step(
            copies | {"alive": alive, "agent_done": done},
            observations,
            self._each(rewards, np.float64),  # The last axis of size 1 is dropped, not the agents'.
            ended and not timed_out and (terminated & alive).any(),
            timed_out,
        )
        if ended:
            self._recorder.end_episode()
        return outcome

    def close(self) -> None:
        call_all([self._recorder.end_episode, self._recorder.flush, self.env.close])

    def _each(self, values: Mapping[Any, Any], dtype: type) -> Values:
        """One number for each agent, in the shape (agents, 1)."""
        numbers = [np.ravel(values.get(name, 0)) for name in self._names]
        if any(len(each) != 1 for each in numbers):
            raise EpisodeError(f"Give each agent one reward and one of each flag, not {values!r}.")
        return np.array(numbers, dtype)


class _AgentFields:
    """Copies the values of all agents into fields. Where their shapes differ, each has its own."""

    def __init__(self, role: str, spaces: Mapping[Any, Space[Any]]) -> None:
        self._role, self._spaces = role, spaces
        leaves = {a: dict(leaf_spaces("", require_fixed_shape(s))) for a, s in spaces.items()}
        self._forms: dict[str, tuple[tuple[int, ...], Any]] = {}
        self._places: dict[tuple[Any, str], tuple[str, Any]] = {}  # A field, and an index in it.
        for number, (agent, own) in enumerate(leaves.items()):
            for leaf, space in own.items():
                if space.shape is None:
                    raise UsageError(
                        f"The values of {space} are not arrays, so they cannot be recorded for "
                        "several agents. Wrap the environment so that they are."
                    )
                every = [each[leaf] for each in leaves.values() if leaf in each]
                forms = {(each.shape, np.dtype(each.dtype).kind) for each in every}
                if len(every) == len(leaves) and len(forms) == 1:
                    dtype = np.result_type(*{np.dtype(each.dtype) for each in every})
                    self._places[agent, leaf] = role + leaf, number
                    self._forms[role + leaf] = (len(leaves), *space.shape), dtype
                else:
                    self._places[agent, leaf] = f"{role}.{agent}{leaf}", ...
                    self._forms[f"{role}.{agent}{leaf}"] = space.shape, space.dtype

    def __call__(self, values: Mapping[Any, Any]) -> dict[str, Values]:
        fields = {name: np.zeros(*form) for name, form in self._forms.items()}
        for agent, space in self._spaces.items():
            if values.get(agent) is None:
                continue
            for leaf, value in copy_fields("", values[agent], space):
                name, index = self._places[agent, leaf]
                if value.size != fields[name][index].size or (
                    value.size > 1 and value.shape != fields[name][index].shape
                ):
                    raise EpisodeError(
                        f"The {self._role}{leaf} of '{agent}' has the shape {value.shape}, and its "
                        f"space has {fields[name][index].shape}. Make the two agree."
                    )
                fields[name][index] = value.reshape(fields[name][index].shape)
        return fields
