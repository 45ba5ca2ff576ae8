"""Logs that can be read in two ways, or are no logs, are refused with what would settle it."""

import numpy as np
import pytest

from tests.support import assert_episodes, episodes, flat, noise

BLOCK = {"obs": noise(3, 5, 2), "actions": noise(3, 5, 1), "rewards": noise(3, 5)}
VECTOR_STEPS = [
    {
        "obs": noise(3, 4, seed=t),
        "action": noise(3, 2),
        "reward": noise(3),
        "done": np.zeros(3, bool),
    }
    for t in range(8)
]
IMAGE_STEPS = [{"obs": noise(3, 8, 8, seed=t), "action": noise(3), "reward": 0.5} for t in range(4)]


@pytest.mark.parametrize(
    ("log", "recipe", "lengths"),
    [
        (BLOCK, 'read.layout = "stacked"', [5] * 3),
        (BLOCK, 'read.layout = "vector"', [3] * 5),
        (BLOCK, "read.multi_agent = true", [3]),
        (BLOCK, 'read.layout = "flat"', [3]),
        ({"obs": noise(3, 5, 8, 8), "actions": noise(3, 5)}, 'read.layout = "stacked"', [5] * 3),
        ({**BLOCK, "rewards": noise(3)}, 'read.layout = "flat"', [3]),
        (
            {"obs": noise(9, 3), "actions": noise(9, 2), "rewards": noise(9, 2)},
            'read.layout = "flat"',
            [9],
        ),
        ({"obs": noise(9, 8, 8), "actions": noise(9, 7)}, 'read.layout = "flat"', [9]),
        (
            {key: list(noise(40, 2, 1)) for key in ("obs", "acts", "rews")},
            'read.layout = "vector"',
            [40] * 2,
        ),
        (VECTOR_STEPS, 'read.layout = "vector"', [8] * 3),
        (VECTOR_STEPS, 'read.layout = "episodes"', [3] * 8),
        (IMAGE_STEPS, 'read.layout = "steps"', [4]),
        (
            [{"obs": noise(3, seed=t), "action": noise(3)} for t in range(4)],
            'read.layout = "steps"',
            [4],
        ),
        ([BLOCK], "read.multi_agent = true", [3]),
        ({"a1f": {"obs": noise(2)}, "c07b": {"obs": noise(3)}}, 'read.layout = "groups"', [2, 3]),
        ({"agent_0": {"obs": noise(2)}, "agent_1": {"obs": noise(2)}}, 'read.key = "agent_0"', [2]),
        (
            {"obs": noise(4, 2), "action": noise(4), "is_last": np.arange(4) == 3},
            'read.dummy_row = "none"',
            [4],
        ),
    ],
)
def test_the_refusal_prints_a_recipe_that_works(fresh, log, recipe, lengths):
    assert recipe in fresh().refusal(log)
    work = fresh()
    work.read(log, recipe)
    assert work.column("length") == lengths


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ({"layer.weight": noise(3, 3), "layer.bias": noise(3)}, "model weights"),
        ({"state": {0: {"exp_avg": noise(3)}}, "param_groups": []}, "None of its keys"),
        ({"images": noise(9, 4, 4), "labels": np.arange(9)}, "None of its keys"),
        ([], "holds nothing"),
    ],
)
def test_what_is_no_log(work, log, words):
    assert words in work.refusal(log)


def test_channels_are_not_mistaken_for_a_time_axis(work):
    work.read({"obs": noise(6, 3, 4, 4), "actions": noise(6, 3)})
    assert work.column("length") == [6]


def test_two_keys_for_the_next_observation_are_refused_if_they_differ(work):
    log = flat(pieces := episodes(3, 4), twin=True)
    rivals = {"obs_next": noise(7, 2), **log}
    assert "roles.next_observation" in work.refusal(rivals)
    work.read(rivals, 'roles.next_observation = "next_observations"')
    assert_episodes(work, pieces)
    assert "obs_next" in work.store.fields


def test_two_keys_for_other_next_values_are_refused_if_they_differ(work):
    log = flat(episodes(3, 4)) | {"next_action": np.arange(7), "action_prime": -np.arange(7)}
    assert "fields.drop" in work.refusal(log)
    assert work.read(log, 'fields.drop = ["action_prime"]')[0]["next_action"].tolist() == [0, 1, 2]
