"""Gymnasium wrappers that record an environment's episodes, and change nothing that it does."""

import sys
from functools import partial
from typing import Any, overload

import numpy as np
from gymnasium import Env, Wrapper
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.wrappers import Autoreset

from rollstore.collecting.environment import EpisodeRecorder, WriterOrBuffer
from rollstore.collecting.vector import BatchRecorder, EpisodeRecorders, VectorStep, call_all
from rollstore.errors import UsageError
from rollstore.steps import as_array

AnyEnv = Env[Any, Any]
AnyVectorEnv = VectorEnv[Any, Any, Any]


@overload
def record(env: AnyEnv, into: WriterOrBuffer) -> AnyEnv: ...
@overload
def record(env: AnyVectorEnv, into: WriterOrBuffer) -> AnyVectorEnv: ...
@overload
def record(env: Any, into: WriterOrBuffer) -> Any: ...
def record(env: Any, into: WriterOrBuffer) -> Any:
    """Wrap an environment so that its episodes go to a writer or a buffer.

    It may be Gymnasium's, single or vector, or a parallel one of PettingZoo.
    An episode that `reset` or `close` cuts short is kept, with no flag on its last step.
    """
    if isinstance(env, VectorEnv):
        return _VectorRecordingWrapper(env, into)
    pettingzoo = sys.modules.get("pettingzoo")  # Whoever has one of its environments imported it.
    if pettingzoo and isinstance(env, pettingzoo.ParallelEnv):
        from rollstore.collecting.parallel_agents import ParallelRecordingWrapper

        return ParallelRecordingWrapper(env, into)
    if pettingzoo and isinstance(env, pettingzoo.AECEnv):
        raise UsageError(
            f"The agents of {env} take turns, and only a parallel environment can be recorded. "
            "Make it with parallel_env(), or convert it with pettingzoo.utils.aec_to_parallel."
        )
    if not isinstance(env, Env):
        raise UsageError(f"A Gymnasium environment is needed, not {env!r}.")
    return _RecordingWrapper(env, into)


class _RecordingWrapper(Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: AnyEnv, sink: WriterOrBuffer) -> None:
        super().__init__(env)
        self._recorder = EpisodeRecorder(sink, env.observation_space, env.action_space)
        self._resets_itself, self._ended = _has_autoreset(env), False

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        self._ended = False
        self._recorder.begin(observation)
        return observation, info

    def step(self, action: Any) -> Any:
        copy = self._recorder.copy_action(action)
        outcome = observation, reward, terminated, truncated, _ = self.env.step(action)
        was_reset = self._ended and self._resets_itself
        self._ended = terminated or truncated
        if was_reset:
            self._recorder.begin(observation)
        else:
            self._recorder.step(copy, observation, reward, terminated, truncated)
        return outcome

    def close(self) -> None:
        call_all([self._recorder.end_episode, self._recorder.flush, self.env.close])


class _VectorRecordingWrapper(VectorWrapper):
    def __init__(self, env: AnyVectorEnv, sink: WriterOrBuffer) -> None:
        super().__init__(env)
        if getattr(env.unwrapped, "batch_size", env.num_envs) != env.num_envs:
            raise UsageError(
                f"{env} steps only some of its environments at a time, so it cannot be recorded. "
                "Make it with a batch_size that equals num_envs."
            )
        self._resets = _Resets(env)
        batched = _takes_batches(sink)
        self._recorder = BatchRecorder(sink, env) if batched else EpisodeRecorders(sink, env)
        self._ended = np.zeros(env.num_envs, bool)  # Whose episode is over, and has not been reset.

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        chosen = np.array((options or {}).get("reset_mask", [True] * self.num_envs), bool)
        observations, info = self.env.reset(seed=seed, options=options)
        self._ended &= ~chosen
        self._recorder.begin(observations, chosen)
        return observations, info

    def step(self, actions: Any) -> Any:
        copies = self._recorder.copy_actions(actions)
        outcome = observations, rewards, *flags, info = self.env.step(actions)
        terminated, truncated = (as_array("A flag", each).astype(bool).ravel() for each in flags)
        reset_instead, self._ended = self._ended & self._resets.on_next_step, terminated | truncated
        finals = {}
        for i in np.flatnonzero(self._ended).tolist():
            if (final := self._resets.final_observation(info, i)) is not None:
                finals[i], self._ended[i] = final, False
        rewards = as_array("reward", rewards)
        step = VectorStep(observations, rewards, terminated, truncated, finals, reset_instead)
        self._recorder.step(copies, step)
        return outcome

    def close(self, **options: Any) -> None:
        call_all([self._recorder.close, partial(self.env.close, **options)])


class _Resets:
    """When a vector environment resets the environments whose episodes have ended.

    Its metadata cannot be trusted alone. In ALE and in Gymnasium before 1.4, that dict belongs to a
    class, and holds the mode of whichever instance was made last.
    """

    def __init__(self, env: AnyVectorEnv) -> None:
        claims = getattr(env.unwrapped, "autoreset_mode", None), env.metadata.get("autoreset_mode")
        modes = [AutoresetMode(claim) for claim in claims if claim is not None]
        if not modes:
            raise UsageError(
                f"{env} does not say when it resets, so its final observations cannot be told from "
                "first ones. Set env.unwrapped.autoreset_mode."
            )
        self._env, self._mode = env, modes[0]
        self._is_own = claims[0] is not None
        # A wrapper may do the resetting for an environment that does none.
        self.on_next_step = set(modes) != {AutoresetMode.DISABLED}

    def final_observation(self, info: Any, number: int) -> Any:
        """What a reset in this same step has replaced, or None if there was no such reset."""
        if self._is_own and self._mode is AutoresetMode.NEXT_STEP:
            return None
        if isinstance(info, list):  # As the wrapper DictInfoToList gives it.
            final = info[number].get("final_obs")
        else:
            final = info["final_obs"][number] if "final_obs" in info else None
        if final is None and self._mode is AutoresetMode.SAME_STEP:
            raise UsageError(
                f"{self._env} says that it resets in the step that ends an episode, but that "
                "step's info has no 'final_obs'. Put the final observations there. If it resets on "
                "the next step, set env.unwrapped.autoreset_mode = AutoresetMode.NEXT_STEP before "
                "you record it."
            )
        return final


def _takes_batches(sink: WriterOrBuffer) -> bool:
    """Whether it has an `add_steps` that would not pass over a subclass's own `add_step`."""
    for each in type(sink).__mro__:
        if own := vars(each).keys() & {"add_step", "add_steps"}:
            return "add_steps" in own
    return False


def _has_autoreset(env: AnyEnv) -> bool:
    while isinstance(env, Wrapper) and not isinstance(env, Autoreset):
        env = env.env
    return isinstance(env, Autoreset)
