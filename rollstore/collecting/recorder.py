"""Gymnasium wrappers that record an environment's episodes, and change nothing that it does."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, overload

from gymnasium import Env, Wrapper
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate
from gymnasium.wrappers import Autoreset

from rollstore.collecting.environment import EpisodeRecorder, WriterOrBuffer
from rollstore.errors import UsageError

AnyEnv = Env[Any, Any]
AnyVectorEnv = VectorEnv[Any, Any, Any]


@overload
def record(env: AnyEnv, into: WriterOrBuffer) -> AnyEnv: ...
@overload
def record(env: AnyVectorEnv, into: WriterOrBuffer) -> AnyVectorEnv: ...
def record(env: AnyEnv | AnyVectorEnv, into: WriterOrBuffer) -> AnyEnv | AnyVectorEnv:
    """Wrap an environment, single or vector, so that its episodes go to a writer or a buffer.

    An episode that `reset` or `close` cuts short is kept, with no flag on its last step.
    """
    if isinstance(env, VectorEnv):
        return _VectorRecordingWrapper(env, into)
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
        _call_all([self._recorder.end_episode, self._recorder.flush, self.env.close])


class _VectorRecordingWrapper(VectorWrapper):
    def __init__(self, env: AnyVectorEnv, sink: WriterOrBuffer) -> None:
        super().__init__(env)
        if getattr(env.unwrapped, "batch_size", env.num_envs) != env.num_envs:
            raise UsageError(
                f"{env} steps only some of its environments at a time, so it cannot be recorded. "
                "Make it with a batch_size that equals num_envs."
            )
        self._resets = _Resets(env)
        spaces = env.single_observation_space, env.single_action_space
        self._recorders = [EpisodeRecorder(sink, *spaces) for _ in range(env.num_envs)]
        self._ended = [False] * env.num_envs  # Whose episode is over, and has not been reset.

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        chosen = list((options or {}).get("reset_mask", [True] * self.num_envs))
        observations, info = self.env.reset(seed=seed, options=options)
        firsts = enumerate(iterate(self.observation_space, observations))
        self._ended = [was and not reset for was, reset in zip(self._ended, chosen, strict=True)]
        _call_all(partial(self._recorders[i].begin, first) for i, first in firsts if chosen[i])
        return observations, info

    def step(self, actions: Any) -> Any:
        each = zip(self._recorders, iterate(self.action_space, actions), strict=True)
        copies = [recorder.copy_action(action) for recorder, action in each]
        outcome = observations, rewards, terminated, truncated, info = self.env.step(actions)
        calls: list[Callable[[], None]] = []
        for i, observation in enumerate(iterate(self.observation_space, observations)):
            recorder, ends = self._recorders[i], bool(terminated[i] or truncated[i])
            final = self._resets.final_observation(info, i) if ends else None
            reset_now = final is not None
            reset_instead = self._ended[i] and self._resets.on_next_step
            if not reset_instead:
                after = final if reset_now else observation
                flags = terminated[i], truncated[i]
                calls.append(partial(recorder.step, copies[i], after, rewards[i], *flags))
            if reset_now or reset_instead:
                calls.append(partial(recorder.begin, observation))
            self._ended[i] = ends and not reset_now
        _call_all(calls)
        return outcome

    def close(self, **options: Any) -> None:
        endings = [recorder.end_episode for recorder in self._recorders]
        _call_all([*endings, self._recorders[0].flush, partial(self.env.close, **options)])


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


def _has_autoreset(env: AnyEnv) -> bool:
    while isinstance(env, Wrapper) and not isinstance(env, Autoreset):
        env = env.env
    return isinstance(env, Autoreset)


def _call_all(calls: Iterable[Callable[[], object]]) -> None:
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
