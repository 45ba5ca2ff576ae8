import re

import numpy as np
import pytest

from tests.support import assert_identical, noise

RECIPE = 'read.planned_actions = true\nread.dummy_row = "first"'


def rollout(rows, seed=0):
    """As World Models saves it: 20 actions were drawn, and each row is what one led to."""
    return {
        "observations": noise(rows, 3, seed=seed),
        "rewards": noise(rows, seed=seed + 1),
        "actions": noise(20, 2, seed=seed + 2),
        "terminals": np.arange(rows) == rows - 1,
    }


def test_the_refusal_names_settings_that_work(work):
    log = rollout(6)
    settings = re.findall(r"read\.\w+ = \S+", work.refusal(log))
    [stored] = work.read(log, "\n".join(settings))
    assert_identical(stored["observation"], log["observations"][:-1])
    assert_identical(stored["action"], log["actions"][1:6])
    assert_identical(stored["reward"], log["rewards"][1:])
    assert work.column("ending") == ["done"]
    assert work.summary["rows"]["trimmed"] == 14


def test_a_list_with_an_episode_that_took_all_its_actions(work):
    work.read([rollout(6), rollout(20, seed=5)], RECIPE)
    assert work.column("length") == [5, 19]


def test_observations_that_came_before_their_actions(work):
    log = rollout(6) | {"observations": noise(7, 3)}
    [stored] = work.read(log, "read.planned_actions = true")
    assert_identical(stored["action"], log["actions"][:6])


@pytest.mark.parametrize("recipe", [None, RECIPE])
def test_several_episodes_cannot_share_one_plan(work, recipe):
    reason = work.refusal(rollout(6) | {"terminals": np.arange(6) % 3 == 2}, recipe)
    assert "cannot be lined up" in reason
    assert "planned_actions" not in reason
