import re

import numpy as np
import pytest

from tests.support import assert_episodes, assert_identical, episodes, flat, noise

PIECES = episodes(4, 6, 5)


def advice(work):
    return "\n".join(re.findall(r'set (roles\.\w+ = "\w+")', work.warnings))


def test_a_qualified_action_and_reward_are_offered(work):
    log = flat(PIECES, twin=True)
    log["current_action"], log["current_reward"] = log.pop("actions"), log.pop("rewards")
    work.read(log)
    work.read(log, advice(work))
    assert_episodes(work, PIECES)
    assert "No key" not in work.warnings


@pytest.mark.parametrize("key", ["total_reward", "episode_reward", "mean_reward", "prev_reward"])
def test_a_figure_about_rewards_is_not_offered(work, key):
    log = flat(PIECES)
    log[key] = log.pop("rewards")
    work.read(log)
    assert "roles.reward" not in work.warnings


def test_a_numbered_twin_and_a_flag_of_another_name_are_offered(work):
    log = [
        {
            "s0": piece["observations"][:-1],
            "s1": piece["observations"][1:],
            "a": piece["actions"],
            "r": piece["rewards"],
            "t": piece["terminated"],
        }
        for piece in PIECES
    ]
    work.read(log)
    assert "'s0', 's1', 't'" in work.warnings
    recipe = 'roles.observation = "s0"\n'
    work.read(log, recipe)
    assert work.column("ending") == ["unknown"] * 3
    work.read(log, recipe + advice(work))
    assert_episodes(work, PIECES)
    assert work.column("ending") == ["done"] * 3
    work.read(log, recipe + "roles.done = false\nroles.next_observation = false")
    assert not advice(work)


def test_a_counter_with_no_name_cuts_episodes_as_the_time(work):
    states = noise(9, 2).astype(np.float64)
    table = np.column_stack([[0, 1, 2, 3, 0, 1, 0, 1, 2], states, np.arange(9)])
    recipe = 'roles.observation = "[1:3]"\nroles.action = "[3]"\n'
    work.read(table, recipe)
    assert "roles.time" in work.warnings
    found = work.read(table, recipe + 'roles.time = "[0]"')
    for episode, expected in zip(found, np.split(states, [4, 6]), strict=True):
        assert_identical(episode["observation"], expected)
