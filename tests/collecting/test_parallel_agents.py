from copy import deepcopy

import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_speaker_listener_v4, simple_spread_v4, simple_v3
from pettingzoo import ParallelEnv
from pettingzoo.butterfly import knights_archers_zombies_v11

import rollstore
from rollstore.gymnasium import record
from rollstore.loaders import ReplayBuffer


class Relay(ParallelEnv):
    """`red` leaves after two steps, just as `blue` joins for three."""

    possible_agents = ("red", "blue")

    def observation_space(self, agent):
        return spaces.Dict({"clock": spaces.Box(0, 99, (1,)), "turn": spaces.Discrete(9)})

    def action_space(self, agent):
        return spaces.Discrete(5, start=1)

    def observe(self, agents):
        return {a: {"clock": np.float32([self.t + self.start]), "turn": self.t} for a in agents}

    def reset(self, seed=None, options=None):
        self.t, self.start, self.agents = 0, 10 * seed + 1, ["red"]
        return self.observe(self.agents), {"red": {}}

    def step(self, actions):
        self.t += 1
        before, self.agents = self.agents, [["red"], ["blue"], []][(self.t >= 2) + (self.t >= 5)]
        told = dict.fromkeys(before + self.agents, False)
        rewards, left = (
            {a: float(a in before) for a in told},
            {a: a not in self.agents for a in told},
        )
        return self.observe(told), rewards, left, told, {a: {} for a in told}


MAKERS = {
    "alike": lambda: simple_spread_v4.parallel_env(max_cycles=6),
    "alone": lambda: simple_v3.parallel_env(max_cycles=6),
    "unlike": lambda: simple_speaker_listener_v4.parallel_env(max_cycles=6),
    "leaving": lambda: knights_archers_zombies_v11.parallel_env(spawn_delay=2),
    "joining": Relay,
}


def play(env, episodes=2):
    """Act at random, and give the steps as a user would log them."""
    steps, keys = [], ("next_obs", "rewards", "terminations", "truncations", "infos")
    for seed in range(episodes):
        observations, _ = env.reset(seed=seed)
        random = np.random.default_rng(seed)
        while env.agents:
            choices = {a: env.action_space(a) for a in env.agents}
            actions = {a: each.start + random.integers(each.n) for a, each in choices.items()}
            step = {"obs": deepcopy(observations), "actions": actions}
            steps.append(step | dict(zip(keys, deepcopy(env.step(actions)), strict=True)))
            observations = steps[-1]["next_obs"]
    env.close()
    return steps


@pytest.mark.parametrize("kind", MAKERS)
def test_a_writer_a_buffer_and_a_log_hold_the_same(fresh, kind):
    work, logged, buffer = fresh(), fresh(), ReplayBuffer()
    with rollstore.writer(work.path) as writer:
        steps = play(env := record(record(MAKERS[kind](), writer), buffer))
    names = list(env.possible_agents)
    logged.read(steps)
    assert work.column("meta.agents") == [names] * 2
    for column in ("meta.agents", "length", "ending"):
        assert work.column(column) == logged.column(column)
    assert work.column("return") == pytest.approx(logged.column("return"))
    recorded = list(map(work.store.read, work.column("id")))
    alive = np.concatenate([episode["alive"] for episode in recorded])
    assert alive.tolist() == [[name in step["actions"] for name in names] for step in steps]
    assert alive.all() == (kind not in ("leaving", "joining"))
    rewards = np.concatenate([episode["reward"] for episode in recorded])
    assert rewards.tolist() == [[step["rewards"].get(name, 0) for name in names] for step in steps]
    fields = [*recorded[0], *(f"next_{name}" for name in recorded[0] if "observation" in name)]
    for mine, theirs, held in zip(work.column("id"), logged.column("id"), buffer.ids, strict=True):
        assert logged.store.read(theirs).keys() == recorded[0].keys()
        expected = work.store.read(mine, fields)
        for found in (logged.store.read(theirs, fields), buffer.read(held, fields)):
            for name in fields:
                assert np.array_equal(found[name], expected[name]), name


def test_an_episode_that_is_cut_short_is_kept(work):
    env = record(Relay(), rollstore.writer(work.path))
    env.reset(seed=0)
    env.step({"red": 1})
    env.close()
    assert (work.column("length"), work.column("ending")) == ([1], ["unknown"])


def test_refusals():
    with pytest.raises(rollstore.RollstoreError, match="parallel_env"):
        record(simple_v3.env(), ReplayBuffer())
    env = Relay()
    env.possible_agents = ()
    with pytest.raises(rollstore.RollstoreError, match="possible_agents"):
        record(env, ReplayBuffer())
    env = record(Relay(), ReplayBuffer())
    env.reset(seed=0)
    with pytest.raises(rollstore.RollstoreError, match="'red' has the shape"):
        env.step({"red": [1, 2]})
