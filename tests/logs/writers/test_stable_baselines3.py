import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from stable_baselines3 import SAC
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer

from tests.support import assert_identical, episodes, flat, noise

UNSCALE = "read.unscale_actions = true"


class Arm(gymnasium.Env):
    observation_space = Box(0, 1e6, (1,))
    action_space = Box(np.float32([0, -2]), np.float32([10, 0.3]))

    def __init__(self):
        self.received, self.clock = [], 0

    def reset(self, *, seed=None, options=None):
        self.clock += 1
        return np.float32([self.clock]), {}

    def step(self, action):
        self.received.append(action.copy())
        self.clock += 1
        return np.float32([self.clock]), 1.0, False, len(self.received) % 5 == 0, {}


@pytest.fixture(scope="module")
def trained():
    """A buffer that SAC has filled and wrapped around, and the actions of its steps."""
    model = SAC("MlpPolicy", arm := Arm(), buffer_size=15, learning_starts=99, seed=0).learn(20)
    return pickle.dumps(model.replay_buffer), np.array(arm.received[5:])


def filled(space, actions):
    buffer = ReplayBuffer(20, Arm.observation_space, space, "cpu")
    for t, action in enumerate(actions):
        buffer.add(np.float32([t]), np.float32([t + 1]), action, 1, t == len(actions) - 1, [{}])
    buffer.actions[len(actions) :] = 7  # Rows that were never written have no say.
    return pickle.dumps(buffer)


def stored(found):
    return np.concatenate([episode["action"] for episode in found])


def test_scaled_actions_are_warned_of_and_the_advice_gives_the_true_ones(work, trained):
    buffer, received = trained
    assert np.abs(stored(work.read(buffer))).max() <= 1
    assert UNSCALE in work.warnings
    assert_identical(stored(work.read(buffer, UNSCALE)), received)
    assert "unscale" not in work.warnings


def test_they_can_be_kept_without_a_warning(work, trained):
    assert np.abs(stored(work.read(trained[0], "read.unscale_actions = false"))).max() <= 1
    assert "unscale" not in work.warnings


def test_only_written_rows_show_whether_actions_are_scaled(work):
    work.read(filled(Box(-5, 5, (2,)), np.tanh(noise(6, 2))))
    assert UNSCALE in work.warnings


@pytest.mark.parametrize("recipe", [None, UNSCALE])
def test_a_space_from_minus_one_to_one_keeps_every_bit(work, recipe):
    actions = np.tanh(noise(6, 2)) / 1000
    assert_identical(stored(work.read(filled(Box(-1, 1, (2,)), actions), recipe)), actions)
    assert "unscale" not in work.warnings


def rollout():
    buffer = RolloutBuffer(4, Arm.observation_space, Arm.action_space, "cpu")
    buffer.observations[:], buffer.full, buffer.pos = noise(4, 1, 1), True, 4
    return pickle.dumps(buffer)


@pytest.mark.parametrize(
    "log",
    [
        lambda: filled(Box(-5, 5, (2,)), 2 * noise(6, 2)),
        lambda: filled(Box(-np.inf, np.inf, (2,)), np.tanh(noise(6, 2))),
        lambda: filled(Discrete(2), np.arange(6) % 2),
        rollout,
        lambda: flat(episodes(3)),
    ],
)
def test_where_nothing_was_scaled_there_is_no_warning_and_the_setting_is_an_error(fresh, log):
    (work := fresh()).read(log())
    assert "unscale" not in work.warnings
    assert "read.unscale_actions" in fresh().refusal(log(), UNSCALE)
