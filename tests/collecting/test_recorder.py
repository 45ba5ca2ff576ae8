from itertools import permutations

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList

import rollstore
from rollstore.gymnasium import record
from rollstore.loaders import ReplayBuffer


class Counter(gymnasium.Env):
    """Its clock reads 1000 * number + 100 * episode + step, from an array that it reuses."""

    action_space = spaces.Box(-1e6, 1e6, (), np.float32)
    observation_space = spaces.Dict(
        {"clock": spaces.Box(0, 1e6, (1,)), "pair": spaces.Tuple([spaces.Discrete(99)] * 2)}
    )

    def __init__(self, number=0, nan_in=None):
        self.number, self.nan_in, self.episode = number, nan_in, -1
        self.clock = np.zeros(1, np.float32)

    def observe(self):
        self.clock[0] = 1000 * self.number + 100 * self.episode + self.t
        return {"clock": self.clock, "pair": (self.episode, self.t)}

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        ends, odd = self.t == 2 + self.number, self.episode % 2 == 1
        observation, reward = self.observe(), np.nan if self.episode == self.nan_in else self.t
        if ends:  # A vector environment keeps this one while it resets.
            observation["clock"] = self.clock.copy()
        return observation, reward, ends and not odd, ends and odd, {}


@pytest.fixture(params=["writer", "buffer"])
def sink(request, work):
    """Where steps go, and a function that gives the episodes there."""
    into = rollstore.writer(work.path) if request.param == "writer" else ReplayBuffer()

    def recorded():
        held, ids = (
            (work.store, work.column("id"))
            if request.param == "writer" and into.flush()
            else (into, into.ids)
        )
        fields = [*held.fields, "next_observation.clock"]
        return sorted((held.read(i, fields) for i in ids), key=lambda e: e["action"][0])

    return into, recorded


def assert_right(episodes):
    """Gives each episode's first clock and length. The policy's action is the clock that it saw."""
    for found in episodes:
        first, length = int(found["action"][0]), len(found["action"])
        whole, odd = length == 2 + first // 1000, first // 100 % 2 == 1
        steps = np.arange(length)
        assert found["action"].tolist() == found["observation.clock"][:, 0].tolist()
        assert found["observation.pair.1"].tolist() == steps.tolist()
        assert found["next_observation.clock"][:, 0].tolist() == (first + steps + 1).tolist()
        assert found["reward"].tolist() == (steps + 1).tolist()
        assert (found["terminated"][-1], found["truncated"][-1]) == (
            whole and not odd,
            whole and odd,
        )
    return [(int(found["action"][0]), len(found["action"])) for found in episodes]


def test_a_single_environment_with_episodes_cut_short(sink):
    env = record(Counter(1), sink[0])
    for steps in (3, 3, 0, 1, 2):
        observation, _ = env.reset()
        for _ in range(steps):
            observation, *_ = env.step(observation["clock"][0])
    env.close()
    assert assert_right(sink[1]()) == [(1000, 3), (1100, 3), (1300, 1), (1400, 2)]


def test_a_single_environment_that_resets_itself(sink):
    env = record(gymnasium.wrappers.Autoreset(Counter()), sink[0])
    observation, _ = env.reset()
    for _ in range(8):
        observation, *_ = env.step(observation["clock"][0])
    assert assert_right(sink[1]()) == [(0, 2), (100, 2), (200, 2)]


MAKERS = [lambda number=number: Counter(number) for number in range(2)]


class Foreign(VectorWrapper):
    """A vector environment that gives its mode only in its metadata, as ALE 0.11 does."""

    unwrapped = property(lambda self: self)


def assert_records(env, mode, sink):
    envs = record(env, sink[0])
    observations, _ = envs.reset()
    for _ in range(7):
        observations, _, terminated, truncated, _ = envs.step(observations["clock"][:, 0].copy())
        if mode is AutoresetMode.DISABLED and (ended := terminated | truncated).any():
            observations, _ = envs.reset(options={"reset_mask": ended})
    envs.close()
    expected = [(0, 2), (100, 2), (200, 2), (300, 1), (1000, 3), (1100, 3), (1200, 1)]
    if mode is AutoresetMode.NEXT_STEP:  # Each reset takes a step.
        expected = [(0, 2), (100, 2), (200, 1), (1000, 3), (1100, 3)]
    assert assert_right(sink[1]()) == expected


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_autoreset_mode_gives_the_right_final_observation(sink, kind, mode):
    assert_records(kind(MAKERS, autoreset_mode=mode, copy=False), mode, sink)


@pytest.mark.parametrize(("mode", "other"), list(permutations(AutoresetMode, 2)))
def test_metadata_that_another_environment_has_overwritten_is_not_trusted(sink, mode, other):
    env = SyncVectorEnv(MAKERS, autoreset_mode=mode)
    SyncVectorEnv(MAKERS, autoreset_mode=other)
    env.metadata = {"autoreset_mode": other}  # Gymnasium 1.1 to 1.3 have done this by now.
    assert_records(DictInfoToList(env), mode, sink)


def test_final_observations_in_the_info_overrule_the_metadata(sink):
    env = Foreign(SyncVectorEnv(MAKERS, autoreset_mode=AutoresetMode.SAME_STEP))
    env.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    assert_records(env, AutoresetMode.SAME_STEP, sink)


def test_a_claim_to_reset_at_once_needs_final_observations(sink):
    env = Foreign(SyncVectorEnv(MAKERS))
    env.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    with pytest.raises(rollstore.RollstoreError, match=r"set env\.unwrapped\.autoreset_mode"):
        assert_records(env, AutoresetMode.NEXT_STEP, (ReplayBuffer(), None))
    env = Foreign(SyncVectorEnv(MAKERS))
    env.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    env.unwrapped.autoreset_mode = AutoresetMode.NEXT_STEP
    assert_records(env, AutoresetMode.NEXT_STEP, sink)


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_two_atari_environments_with_different_modes(mode):
    atari = pytest.importorskip("ale_py.vector_env").AtariVectorEnv
    options = {"max_num_frames_per_episode": 16, "noop_max": 0, "use_fire_reset": False}
    env = atari("pong", 1, autoreset_mode=mode, **options)
    same = mode is AutoresetMode.SAME_STEP
    atari("pong", 1, autoreset_mode="NextStep" if same else "SameStep", **options)
    if not (same or hasattr(env, "autoreset_mode")):
        env.autoreset_mode = mode  # As the error advises, for ALE 0.11.
    env = record(env, buffer := ReplayBuffer())
    env.reset(seed=0)
    for _ in range(8 if same else 9):
        observations, *_, info = env.step(np.zeros(1, np.int64))
    assert [len(buffer.read(i)["action"]) for i in buffer.ids] == [4, 4]
    [following] = buffer.read(buffer.ids[-1], ["next_observation"]).values()
    assert np.array_equal(following[-1], (info["final_obs"] if same else observations)[0])


def test_a_buffer_has_each_step_at_once():
    env = record(gymnasium.make("CartPole-v1"), buffer := ReplayBuffer())
    first, _ = env.reset(seed=0)
    second, *_ = env.step(1)
    found = buffer.read(0, ["observation", "next_observation"])
    assert [values.tolist() for values in found.values()] == [[first.tolist()], [second.tolist()]]


def test_one_bad_episode_costs_the_other_environments_nothing(work):
    writer = rollstore.writer(work.path)
    makers = [lambda: Counter(nan_in=0), Counter]
    envs = record(SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP), writer)
    envs.reset()
    envs.step(np.zeros(2))
    with pytest.raises(rollstore.EpisodeError, match="finite check"):
        envs.step(np.zeros(2))
    for _ in range(2):
        envs.step(np.zeros(2))
    writer.close()
    firsts = [work.store.read(i)["observation.clock"][:, 0].tolist() for i in work.column("id")]
    assert firsts == [[0, 1], [100, 101], [100, 101]]


def test_what_cannot_be_recorded_is_refused_at_once():
    ragged, silent = Counter(), SyncVectorEnv([Counter])
    ragged.observation_space, silent.metadata = spaces.Sequence(spaces.Discrete(2)), {}
    del silent.autoreset_mode
    partial = SyncVectorEnv([Counter] * 2)
    partial.batch_size = 1
    refusals = {
        "no fixed shape": (ragged, ReplayBuffer()),
        "autoreset_mode": (silent, ReplayBuffer()),
        "batch_size": (partial, ReplayBuffer()),
        "a writer or a replay buffer": (Counter(), "a/path"),
        "Gymnasium environment": ("CartPole-v1", ReplayBuffer()),
    }
    for words, arguments in refusals.items():
        with pytest.raises(rollstore.RollstoreError, match=words):
            record(*arguments)


def test_workers_that_record_into_an_inherited_writer_commit_as_they_close(work):
    with rollstore.writer(work.path) as writer:
        envs = AsyncVectorEnv([lambda: record(Counter(), writer)] * 2, context="fork")
        envs.reset()
        for _ in range(4):
            envs.step(np.zeros(2))
        envs.close()
    assert sorted(work.column("length")) == [1, 1, 2, 2]


def test_rewards_take_the_dtype_that_the_buffer_has():
    env, buffer = gymnasium.make("Pendulum-v1"), ReplayBuffer()
    buffer.add(
        {
            k: np.zeros(shape, "f4")
            for k, shape in {"observation": (1, 3), "action": (1, 1), "reward": 1}.items()
        }
    )
    env = record(env, buffer)
    env.reset(seed=0)
    reward = env.step(np.zeros(1))[1]
    assert buffer[-1]["reward"] == np.float32(reward)


def test_a_buffer_s_own_add_step_sees_each_step_once():
    class Doubling(ReplayBuffer):
        def add_step(self, step, env=0):
            return super().add_step(step | {"reward": 2 * step["reward"]}, env)

    envs = record(SyncVectorEnv([Counter] * 2), recorded := Doubling())
    envs.reset()
    envs.step(np.zeros(2))
    assert recorded[:]["reward"].tolist() == [2, 2]
    (nested := Doubling()).add_step({"observation": {"clock": 0}, "reward": 1})
    assert nested[:]["reward"].tolist() == [2]


def test_rewards_and_flags_may_come_as_columns(sink):
    class Columns(VectorWrapper):
        def step(self, actions):
            observations, *outcome, info = self.env.step(actions)
            return observations, *(each[:, None] for each in outcome), info

    into, recorded = sink
    envs = record(Columns(SyncVectorEnv([Counter] * 2)), into)
    envs.reset()
    for _ in range(5):
        envs.step(np.zeros(2))
    assert [each["reward"].tolist() for each in recorded()] == [[1, 2]] * 4


def test_a_buffer_gets_one_call_for_each_step_of_a_vector_environment(monkeypatch):
    calls, add_steps = [], ReplayBuffer.add_steps
    monkeypatch.setattr(ReplayBuffer, "add_steps", lambda *a: calls.append(1) or add_steps(*a))
    buffer = ReplayBuffer()
    envs = record(SyncVectorEnv([lambda n=n: Counter(n) for n in range(3)]), into=buffer)
    envs.reset()
    for _ in range(2):
        envs.step(np.zeros(3, np.float32))
    assert (len(calls), len(buffer)) == (2, 6)
