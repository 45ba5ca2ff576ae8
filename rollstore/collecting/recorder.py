"""Wrappers that pass everything through, and tell a track what happened."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, overload

from gymnasium import Env, Wrapper
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate
from gymnasium.wrappers import Autoreset

from rollstore.collecting.environment import Track, WriterOrBuffer
from rollstore.errors import UsageError

AnyEnv = Env[Any, Any]
AnyVectorEnv = VectorEnv[Any, Any, Any]


@overload
def record(env: AnyEnv, into: WriterOrBuffer) -> AnyEnv: ...
@overload
def record(env: AnyVectorEnv, into: WriterOrBuffer) -> AnyVectorEnv: ...
def record(env: AnyEnv | AnyVectorEnv, into: WriterOrBuffer) -> AnyEnv | AnyVectorEnv:
    """The environment, single or vector, with its episodes going to a writer or a replay buffer.

    An episode that `reset` or `close` cuts short is kept, with no flag on its last step.
    """
    if isinstance(env, VectorEnv):
        return _VectorRecorder(env, into)
    if not isinstance(env, Env):
        raise UsageError(f"A Gymnasium environment is needed, not {env!r}.")
    return _Recorder(env, into)


class _Recorder(Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: AnyEnv, sink: WriterOrBuffer) -> None:
        super().__init__(env)
        self._track = Track(sink, env.observation_space, env.action_space)
        self._resets_itself, self._ended = _has_autoreset(env), False

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        self._ended = False
        self._track.begin(observation)
        return observation, info

    def step(self, action: Any) -> Any:
        copy = self._track.copy_of(action)
        outcome = self.env.step(action)
        was_reset, self._ended = self._ended and self._resets_itself, outcome[2] or outcome[3]
        if was_reset:
            self._track.begin(outcome[0])
        else:
            self._track.step(copy, *outcome[:4])
        return outcome

    def close(self) -> None:
        _all_of([self._track.cut, self._track.flush, self.env.close])


class _VectorRecorder(VectorWrapper):
    def __init__(self, env: AnyVectorEnv, sink: WriterOrBuffer) -> None:
        super().__init__(env)
        if "autoreset_mode" not in env.metadata:
            raise UsageError(
                f"{env} does not say when it resets, so its final observations cannot be told from "
                'first ones. Set env.metadata["autoreset_mode"].'
            )
        self._mode = AutoresetMode(env.metadata["autoreset_mode"])
        spaces = env.single_observation_space, env.single_action_space
        self._tracks = [Track(sink, *spaces) for _ in range(env.num_envs)]
        self._ended = [False] * env.num_envs

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        chosen = list((options or {}).get("reset_mask", [True] * self.num_envs))
        observations, info = self.env.reset(seed=seed, options=options)
        firsts = enumerate(iterate(self.observation_space, observations))
        self._ended = [was and not reset for was, reset in zip(self._ended, chosen, strict=True)]
        _all_of(partial(self._tracks[i].begin, first) for i, first in firsts if chosen[i])
        return observations, info

    def step(self, actions: Any) -> Any:
        each = zip(self._tracks, iterate(self.action_space, actions), strict=True)
        copies = [track.copy_of(action) for track, action in each]
        outcome = observations, rewards, terminated, truncated, info = self.env.step(actions)
        calls: list[Callable[[], None]] = []
        for i, observation in enumerate(iterate(self.observation_space, observations)):
            track, ends = self._tracks[i], bool(terminated[i] or truncated[i])
            reset_now = ends and self._mode is AutoresetMode.SAME_STEP
            reset_instead = self._ended[i] and self._mode is AutoresetMode.NEXT_STEP
            if not reset_instead:
                after = info["final_obs"][i] if reset_now else observation
                flags = terminated[i], truncated[i]
                calls.append(partial(track.step, copies[i], after, rewards[i], *flags))
            if reset_now or reset_instead:
                calls.append(partial(track.begin, observation))
            self._ended[i] = ends
        _all_of(calls)
        return outcome

    def close(self, **options: Any) -> None:
        cuts = [track.cut for track in self._tracks]
        _all_of([*cuts, self._tracks[0].flush, partial(self.env.close, **options)])


def _has_autoreset(env: AnyEnv) -> bool:
    while isinstance(env, Wrapper) and not isinstance(env, Autoreset):
        env = env.env
    return isinstance(env, Autoreset)


def _all_of(calls: Iterable[Callable[[], object]]) -> None:
    """One environment's bad episode must not cost the others a step. It is raised at the end."""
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
