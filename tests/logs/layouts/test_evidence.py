"""Rows are dropped, shifted or joined on proof alone. Where there is none, the advice works.

The generated logs allow a warning wherever they allow the right episodes. These pin which it is.
"""

import gymnasium as gym
import numpy as np
import pytest

from tests.support import assert_identical, noise

NO_SPLIT = "split.val = 0"  # So that any warning is about the log.


def steps(count, seed=0, **others):
    made = {"obs": noise(count, 3, seed=seed), "action": noise(count, 2, seed=seed + 100)}
    return made | {"reward": noise(count, seed=seed + 200)} | others


def every(length, count):
    return np.arange(length * count) % length == length - 1


def padded(log, width, **how):
    room = {k: [(0, width - len(v))] + [(0, 0)] * (v.ndim - 1) for k, v in log.items()}
    return {key: np.pad(values, room[key], **how) for key, values in log.items()}


def together(logs, join):
    return {key: join([log[key] for log in logs]) for key in logs[0]}


# Real rows that look like filler.


def test_an_agent_may_rest_on_its_goal_and_walk_on(work):
    walk = [[2, 1, 0], [1, 1, 0], [0, 0, 1], [0, 0, 1], [1, 0, 0], [1, 1, 0]]
    rewards = np.tile([-1.0, -1, 0, 0, -1, -1], 2)
    work.read(steps(12, obs=np.float32(walk * 2), reward=rewards, timeouts=every(6, 2)), NO_SPLIT)
    assert (work.column("length"), work.warnings) == ([6, 6], "")


def test_a_mask_of_one_minus_done_keeps_the_step_that_stops(work):
    done = every(10, 6).reshape(6, 10)
    block = {"obs": noise(6, 10, 3), "action": 1 - done, "reward": 1.0 * done, "dones": done}
    work.read(block | {"masks": 1.0 - done})
    assert (work.column("length"), work.column("return")) == ([10] * 6, [1] * 6)


def test_demos_that_start_at_rest_are_not_shifted(work):
    demos = [steps(n, n, reward=1.0 * every(n, 1), discount=1.0 - every(n, 1)) for n in (5, 6, 7)]
    for demo in demos:
        demo["action"][0] = 0
    demos = [
        {"observations": demo.pop("obs"), "actions": demo.pop("action")} | demo for demo in demos
    ]
    assert_identical(work.read(demos)[0]["action"], demos[0]["actions"])
    assert 'read.dummy_row = "first"' in work.warnings


@pytest.mark.parametrize("rest", [2, 12])
def test_demos_that_rest_at_the_origin_keep_their_start_in_a_log_that_begins_midway(work, rest):
    demos = []
    for moves in (5, 8, 6):
        action = np.pad(noise(moves, 2, seed=moves), [(rest, 0), (0, 0)])
        seen = np.pad(action.cumsum(0), [(1, 0), (0, 0)])
        done = every(rest + moves, 1)
        demos.append({"obs": seen[:-1], "next_obs": seen[1:], "action": action, "done": done})
    log = together(demos, np.concatenate)
    work.read({key: values[rest + 1 :] for key, values in log.items()})
    assert work.column("length") == [4, rest + 8, rest + 6]
    assert 'read.padding = "blank"' in work.warnings


def test_sparse_rewards_make_no_reset_rows(work):
    ends = np.append(True, every(10, 200))
    work.read(steps(2001, reward=1.0 * ends, terminated=ends))
    assert work.column("length") == [1] + [10] * 200
    assert "dummy_row" not in work.warnings


def test_a_robot_at_rest_after_success_keeps_its_rows(work):
    demo = steps(9, dones=np.arange(9) >= 5)
    demo["obs"][6:], demo["action"][6:], demo["reward"][6:] = demo["obs"][5], 0, 0
    work.read({"data": {"demo_0": demo, "demo_1": steps(4, 1, dones=every(4, 1))}})
    assert work.column("length") == [9, 4]


@pytest.mark.parametrize("scalars", [{"idx": 5, "size": 5}, {"position": 7, "count": 7}])
def test_numbers_with_a_pointers_name_make_no_ring(work, scalars):
    work.read(steps(60, terminated=every(20, 3), truncated=np.zeros(60, bool)) | scalars)
    assert work.column("length") == [20] * 3


def test_blank_means_blank_in_every_field(work):
    log = padded(steps(6, terminated=every(6, 1)), 9) | {"camera": noise(9, 4, 4)}
    work.read(log)
    assert work.column("length") == [6, 3]


# Filler.

LENGTHS = [10, 4, 7, 5]
FILLS = [{}, {"constant_values": -1}, {"mode": "edge"}]


@pytest.mark.parametrize("fill", FILLS, ids=["zero", "minus one", "edge"])
@pytest.mark.parametrize("mark", ["mask", "length"])
@pytest.mark.parametrize("as_block", [False, True])
def test_marked_padding_is_dropped_whatever_it_holds(work, fill, mark, as_block):
    logs = [
        padded(steps(n, n), 10, **fill) | {mark: np.arange(10) < n if mark == "mask" else n}
        for n in LENGTHS
    ]
    work.read(together(logs, np.stack) if as_block else logs, NO_SPLIT)
    assert (work.column("length"), work.warnings) == (LENGTHS, "")


@pytest.mark.parametrize("fill", FILLS[:2], ids=["zero", "minus one"])
def test_blank_rows_between_flat_episodes_are_dropped_with_a_way_back(fresh, fill):
    logs = [padded(steps(n, n), 10, **fill) | {"done": np.arange(10) == n - 1} for n in LENGTHS]
    work = fresh()
    work.read(log := together(logs, np.concatenate))
    assert work.column("length") == LENGTHS
    assert 'read.padding = "none"' in work.warnings
    assert sum(len(e["action"]) for e in fresh().read(log, 'read.padding = "none"')) == 40


def test_unmarked_repeats_are_kept_until_the_recipe_calls_them_filler(fresh):
    logs = [padded(steps(n, n), 10, mode="edge") for n in LENGTHS]
    work = fresh()
    work.read(logs)
    assert work.column("length") == [10] * 4
    assert 'read.padding = "filler"' in work.warnings
    assert [len(e["action"]) for e in fresh().read(logs, 'read.padding = "filler"')] == LENGTHS


@pytest.mark.parametrize("setting", ['read.padding = "mask"', "read.ring_is_full = true"])
def test_a_setting_that_can_have_no_effect_is_refused(work, setting):
    assert f"Remove {setting.split()[0]}" in work.refusal(steps(5), setting)


def test_a_padded_block_whose_episodes_start_at_rest_needs_no_recipe(work):
    logs = [steps(n, n, terminated=every(n, 1)) for n in LENGTHS]
    for key in ("obs", "action", "reward"):
        logs[1][key][0] = 0
    work.read(together([padded(log, 10) for log in logs], np.stack))
    assert work.column("length") == LENGTHS


def test_the_setting_for_unwritten_rows_spares_blank_opening_steps(work):
    cells, moves = np.tile([0, 1, 2, 0, 4], 2), np.tile([0, 2, 1, 3, 1], 2)
    log = padded({"obs": cells, "action": moves, "done": np.isin(range(10), [2, 4, 7, 9])}, 30)
    work.read(log, 'read.padding = "blank"')
    assert work.column("length") == [3, 2, 3, 2]


def test_reset_rows_are_dropped_in_all_environments_or_in_none(work):
    ends = np.stack([np.arange(400) % 5 == 3] * 2, 1)
    rewards = np.where(np.roll(ends, 1, axis=0), 0.0, 1.0)
    rewards[0, 1] = 0  # In this one, an episode's first step may simply have no reward.
    log = {"obs": noise(400, 2, 3), "action": noise(400, 2), "reward": rewards, "terminated": ends}
    work.read(log | {"n_envs": 2})
    assert work.store.num_steps == 800
    assert work.warnings.count("read.dummy_row") == 2  # One warning, with both of its answers.


def test_a_ring_that_does_not_say_whether_it_is_full(fresh):
    ring = steps(20, done=every(4, 5)) | {"ptr": 8, "max_size": 20}
    work = fresh()
    work.read(ring)
    assert sum(work.column("length")) == 20
    assert "read.ring_is_full = false" in work.warnings
    assert [len(e["action"]) for e in fresh().read(ring, "read.ring_is_full = false")] == [4, 4]


def test_the_reset_rows_of_a_gymnasium_vector_environment(work):
    envs = gym.make_vec("CartPole-v1", 1, vectorization_mode="sync")
    envs.action_space.seed(0)
    seen, rows = envs.reset(seed=0)[0], []
    while sum(row[4] for row in rows) < 6:
        action = envs.action_space.sample()
        after, reward, terminated, truncated, _ = envs.step(action)
        rows.append([each[0] for each in (seen, action, reward, after, terminated, truncated)])
        seen = after
    names = ["obs", "action", "reward", "next_obs", "terminated", "truncated"]
    work.read(dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)))
    assert work.column("return") == work.column("length")  # Each real step gives 1.
    assert (len(work.store), work.summary["rows"]["padding"]) == (6, 5)


def test_a_vector_log_with_no_pointer_is_no_ring_and_loses_its_reset_rows(work):
    envs = gym.make_vec("CartPole-v1", 3, vectorization_mode="sync")
    envs.action_space.seed(0)
    seen, rows = envs.reset(seed=0)[0], []
    for _ in range(200):
        action = envs.action_space.sample()
        after, reward, terminated, truncated, _ = envs.step(action)
        rows.append([seen, action, reward, after, terminated, truncated])
        seen = after
    names = ["obs", "action", "reward", "next_obs", "terminated", "truncated"]
    log = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    work.read(log, 'read.layout = "vector"')
    assert work.column("return") == work.column("length")  # Each real step gives 1.


# Episodes that could be joined or split.


@pytest.mark.parametrize(
    ("key", "recipe"), [("env_id", None), ("worker", 'roles.env_id = "worker"')]
)
def test_environments_that_take_turns(fresh, key, recipe):
    each = [steps(12, 1, done=every(4, 3)), steps(12, 2, done=every(6, 2))]
    log = together(each, lambda arrays: np.stack(arrays, 1).reshape(24, *arrays[0].shape[1:]))
    log[key] = np.arange(24) % 2
    if recipe:
        work = fresh()
        work.read(log)
        assert recipe in work.warnings
    found = fresh().read(log, recipe)
    assert [len(e["action"]) for e in found] == [4, 4, 4, 6, 6]
    assert_identical(found[3]["observation"], each[1]["obs"][:6])


def test_agents_that_flag_only_the_step_at_which_they_end(work):
    dones = np.arange(20)[:, None] % 10 == [3, 9]
    log = {"obs": noise(20, 2, 3), "action": noise(20, 2), "reward": noise(20, 2), "dones": dones}
    work.read(log, "read.multi_agent = true")
    assert work.column("length") == [10, 10]


def test_a_flag_on_the_final_state_as_ogbench_writes_it(fresh):
    log = {"observations": noise(63, 4), "actions": noise(63, 2), "terminals": every(21, 3)}
    work = fresh()
    work.read(log)
    assert work.column("length") == [21] * 3
    assert 'read.dummy_row = "last"' in work.warnings
    work = fresh()
    work.read(log, 'read.dummy_row = "last"')
    assert work.column("length") == [20] * 3
    final = work.store.read(0, ["next_observation"])["next_observation"][-1]
    assert_identical(final, log["observations"][20])


def test_terminations_at_the_longest_length_may_be_a_time_limit(fresh):
    log = [steps(n, i, terminated=every(n, 1)) for i, n in enumerate([8, 8, 3, 8, 8])]
    work = fresh()
    work.read(log)
    assert "cut.time_limit = 8 and cut.trust_terminated = false" in work.warnings
    work = fresh()
    work.read(log, "cut.time_limit = 8\ncut.trust_terminated = false")
    assert work.column("ending") == ["truncated"] * 2 + ["terminated"] + ["truncated"] * 2
