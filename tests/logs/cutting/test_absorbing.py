"""The indicator and repeat conventions. `fakes` is in test_multi_agent.py."""

import numpy as np
import pytest

from tests.support import assert_identical, episode, episodes, flat

ABSORBING = np.float32([0, 0, 1])


def dac_rows(number, length, timeout):
    states = np.pad(episode(number, length)["observations"], ((0, 0), (0, 1)))
    states[-1] = states[-1] if timeout else ABSORBING
    return [
        {
            "obs": states[t],
            "next_obs": states[t + 1],
            "action": 1.0,
            "reward": 1.0,
            "done": t == length - 1,
            "mask": float(timeout or t < length - 1),
        }
        for t in range(length)
    ]


def dac(flag="real", at_end=False, without=()):
    """Episodes of 3, 5, 2 and 5 steps. Those of 5 ran out of time, and have no absorbing row."""
    steps, postponed = [], []
    for number, length in enumerate([3, 5, 2, 5]):
        steps += dac_rows(number, length, timeout=length == 5)
        if length < 5:
            steps[-1]["done"] = flag == "real"
            absorbing = {"obs": ABSORBING, "next_obs": ABSORBING, "action": 0.0, "reward": 0.0}
            (postponed if at_end else steps).append(
                {**absorbing, "done": flag == "absorbing", "mask": -1}
            )
    steps += postponed
    return {key: np.array([step[key] for step in steps]) for key in steps[0] if key not in without}


@pytest.mark.parametrize(
    "log",
    [
        dac("real"),
        dac("real", without=["mask"]),
        dac("real", without=["mask", "next_obs"]),
        dac("absorbing", without=["mask"]),
        dac("absorbing", without=["mask", "reward"]),
        dac("absorbing", without=["mask", "next_obs"]),
        dac("neither", without=["mask"]),
        dac("neither", without=["next_obs"]),
        dac("real", at_end=True),
        dac("real", at_end=True, without=["mask"]),
        dac("real", at_end=True, without=["next_obs"]),
    ],
)
def test_indicator_rows_are_dropped_wherever_the_flag_is(work, log):
    found = work.read(log)
    assert work.column("length") == [3, 5, 2, 5]
    assert work.column("ending") == ["terminated", "truncated"] * 2
    assert work.summary["rows"]["absorbing"] == 2
    assert found[2]["observation"].tolist() == [[2000.5, -2000, 0], [2001.5, -2001, 0]]
    assert found[2]["terminated"].tolist() == [False, True]


def test_one_hot_states_are_kept_unless_the_recipe_says_otherwise(work):
    states = np.eye(3)[[0, 1, 2, 0, 2]]
    work.read({"obs": states, "acts": np.ones(5), "rews": np.zeros(5), "dones": states[:, 2]})
    assert work.column("length") == [3, 2]
    assert 'cut.absorbing to "indicator"' in work.warnings
    work.ingest('cut.absorbing = "indicator"')
    assert work.column("length") == [2, 1]


def test_a_rewarded_state_is_not_absorbing(work):
    log = dac("absorbing", without=["mask", "next_obs"])
    work.read({**log, "reward": log["reward"] + 1})
    assert work.column("length") == [4, 5, 3, 5]
    assert "cut.absorbing" in work.warnings


def test_the_recipe_can_turn_the_filter_off(work):
    work.read(dac("absorbing", without=["mask"]), 'cut.absorbing = "none"')
    assert work.column("length") == [4, 5, 3, 5]


def with_repeats(one, count, state, reward=0):
    """`state` is -1 to repeat the state after the last step, and -2 for the one before it."""
    log = flat([one], twin=True)
    absorbing = {key: values[-1:] for key, values in log.items()} | {"rewards": np.full(1, reward)}
    absorbing["observations"] = one["observations"][state][None]
    return {key: np.concatenate([log[key], *[absorbing[key]] * count]) for key in log}


@pytest.mark.parametrize("state", [-1, -2])
@pytest.mark.parametrize("twin", [True, False])
@pytest.mark.parametrize("as_list", [True, False])
def test_repeated_terminal_rows_are_dropped(work, state, twin, as_list):
    pieces = episodes(3, 1, 4)
    log = [with_repeats(one, count, state) for one, count in zip(pieces, [2, 3, 0], strict=True)]
    log = [{k: v for k, v in one.items() if twin or k != "next_observations"} for one in log]
    found = work.read(
        log if as_list else {k: np.concatenate([one[k] for one in log]) for k in log[0]}
    )
    assert work.summary["rows"]["absorbing"] == 5
    assert work.column("ending") == ["terminated"] * 3
    for stored, piece in zip(found, pieces, strict=True):
        assert_identical(stored["observation"], piece["observations"][:-1])


def test_rewarded_repeats_are_kept_unless_the_recipe_says_otherwise(work):
    work.read(with_repeats(episode(0, 3), 2, -2, reward=1))
    assert work.column("length") == [3, 1, 1]
    assert 'cut.absorbing to "repeat"' in work.warnings
    work.ingest('cut.absorbing = "repeat"')
    assert work.column("length") == [3]


def test_the_warning_on_one_step_episodes_says_how_to_end_it(work):
    hands = {"obs": [12, 18, 20, 15, 9, 19], "action": [1, 0, 0, 1, 1, 0]}
    work.read(hands | {"reward": [0, 1, 1, -1, 0, 1.0], "done": [0, 1, 1, 1, 0, 1]})
    assert 'cut.absorbing = "none"' in work.warnings
    assert "cut.absorbing" not in str(work.ingest('cut.absorbing = "none"')["warnings"])
    assert work.column("length") == [2, 1, 1, 2]


def test_a_bandit_keeps_all_its_one_step_episodes(work):
    work.read(
        {"obs": np.full((5, 2), 0.5), "acts": np.arange(5), "rews": [0] * 5, "dones": [1] * 5}
    )
    assert work.column("length") == [1] * 5


@pytest.mark.parametrize("states", [np.arange(10), np.arange(20.0).reshape(10, 2) + 0.5])
@pytest.mark.parametrize("twin", [False, True])
def test_failing_at_once_from_a_fixed_start_is_no_repeat(work, states, twin):
    log = {"obs": states[[0, 1, 0, 0, 0, 1, 0]], "action": [1, 0, 0, 0, 1, 0, 0]}
    log |= {"reward": [0, 1, 0, 0, 0, 1, 0.0], "done": [0, 1, 1, 1, 0, 1, 1]}
    work.read(log | ({"next_obs": states[[1, 2, 9, 9, 1, 2, 9]]} if twin else {}))
    assert work.column("length") == [2, 1, 1, 2, 1]


@pytest.mark.parametrize("at_end", [False, True])
def test_absorption_is_termination_whatever_the_mask_of_the_last_real_row(work, at_end):
    log = dac(at_end=at_end)
    work.read({**log, "mask": np.where(log["mask"] == 0, 1, log["mask"])})
    assert work.column("ending") == ["terminated", "truncated"] * 2
