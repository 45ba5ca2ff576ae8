"""Logs that would give wrong episodes if they were read as the layout that they resemble."""

import numpy as np
import pytest

from tests.support import episodes, flat


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


BLOCK = {"obs": noise(3, 5, 2), "actions": noise(3, 5, 1), "rewards": noise(3, 5)}
DUMMY_FIRST = {"obs": noise(4, 2), "action": np.arange(4), "discount": np.ones(4)}


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (BLOCK, "episodes and steps"),
        ({"obs": noise(3, 6, 2), "actions": noise(3, 5, 4)}, "episodes and steps"),
        ({**BLOCK, "dones": np.zeros((3, 5, 1))}, "steps and environments"),
        ({**flat(episodes(3, 4)), "pos": 3, "full": True}, "ring buffer"),
        (DUMMY_FIRST, "dummy action"),
        ([DUMMY_FIRST], "dummy action"),
        ([{"obs": noise(2), "action": 1, "reward": 0.0}] * 4, "single steps"),
        ([{"obs": noise(3), "action": noise(2), "reward": 0.0}] * 4, "single steps"),
        ([(noise(3), 1, 0.0, noise(3), False)] * 4, "no names"),
        ({"layer.weight": noise(3, 3), "layer.bias": noise(3)}, "model weights"),
        ({"state": {0: {"exp_avg": noise(3)}}, "param_groups": []}, "None of its keys"),
    ],
)
def test_refused(work, log, words):
    assert words in work.refusal(log)


def test_a_recipe_says_that_the_first_axis_counts_episodes(work):
    found = work.read(BLOCK, 'read.layout = "episodes"')
    assert [one["reward"].tolist() for one in found] == BLOCK["rewards"].tolist()


def test_padding_is_not_read_as_data_even_then(work):
    log = {**BLOCK, "lengths": np.array([5, 2, 4])}
    assert "padded" in work.refusal(log, 'read.layout = "episodes"')


def test_channels_are_not_mistaken_for_a_time_axis(work):
    work.read({"obs": noise(6, 3, 4, 4), "actions": noise(6, 3)})
    assert work.column("length") == [6]
