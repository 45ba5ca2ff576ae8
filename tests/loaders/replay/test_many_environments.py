"""`add_steps`, and the fast way through `add_step`."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rollstore
from rollstore.loaders import ReplayBuffer
from rollstore.loaders.replay.episode_table import EpisodeTable
from tests.loaders.devices import Traffic
from tests.support import assert_identical


def step_at(t, envs, ended=()):
    seen = np.stack([np.asarray(envs), np.full(len(envs), t)], axis=1).astype(np.float32)
    return {
        "observation": {"eye": seen},
        "next_observation": {"eye": seen + np.float32([0, 1])},
        "reward": seen.sum(axis=1, keepdims=True),
        "terminated": np.isin(envs, ended),
    }


def mapped(change, step):
    return {k: mapped(change, v) if isinstance(v, dict) else change(v) for k, v in step.items()}


def contents(buffer):
    fields = ["observation", "next_observation", "reward", "terminated"]
    read = {i: buffer.read(i, fields) for i in buffer.ids}
    return {i: {name: each.tolist() for name, each in read[i].items()} for i in read}


@given(
    capacity=st.sampled_from([None, 3, 9, 25, "200B"]),
    ring=st.booleans(),
    tensors=st.booleans(),
    turns=st.lists(st.sets(st.integers(0, 4)), min_size=1, max_size=12),
)
def test_a_step_of_many_environments_is_a_step_of_each_in_turn(capacity, ring, tensors, turns):
    with pytest.MonkeyPatch.context() as patch:
        singly = ReplayBuffer(capacity, ring=ring)
        singly.add(first := mapped(lambda values: values[:1], step_at(0, [9])))
        if tensors:  # What a buffer on a GPU runs.
            patch.setattr("rollstore.loaders.replay.pool.NUMPY_DEVICES", ())
        at_once = ReplayBuffer(capacity, ring=ring)
        at_once.add(first)
        for t, ended in enumerate(turns):
            step, before = step_at(t, range(5), list(ended)), contents(at_once)
            given = mapped(torch.from_numpy, step) if tensors else step
            try:
                ids = [singly.add_step(mapped(lambda v, i=i: v[i], step), i) for i in range(5)]
            except rollstore.EpisodeError:
                with pytest.raises(rollstore.EpisodeError, match="capacity"):
                    at_once.add_steps(given)
                assert contents(at_once) == before
                return
            assert at_once.add_steps(given).tolist() == ids
            assert contents(at_once) == contents(singly)


def test_environments_can_be_named_and_left_out():
    buffer = ReplayBuffer()
    assert buffer.add_steps(step_at(0, [0, 1]), ["a", 7]).tolist() == [0, 1]
    assert buffer.add_steps(step_at(1, [1], ended=[1]), np.array([7])).tolist() == [1]
    assert buffer.add_step(mapped(lambda values: values[0], step_at(1, [0])), "a") == 0
    assert buffer.add_steps(step_at(2, [1, 0]), [7, "a"]).tolist() == [2, 0]
    for envs in (["a", "a"], ["a"], "ab", 2):
        with pytest.raises(rollstore.RollstoreError, match="a different environment for each"):
            buffer.add_steps(step_at(3, [0, 1]), envs)


@pytest.mark.parametrize("tensors", [False, True])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"observation": {"eye": np.float32([[0, 1], [1, 5]])}}, "is not the 'observation.eye'"),
        ({"reward": np.float64([0.1, 0.2])}, "without loss"),
        ({"reward": np.float32([1, 2, 3])}, "has 3"),
        ({"terminated": np.array([0, 2])}, "true or false"),
        ({"action": np.zeros(2)}, "same fields"),
    ],
)
def test_one_bad_row_refuses_the_step_of_all(monkeypatch, tensors, change, words):
    if tensors:
        monkeypatch.setattr("rollstore.loaders.replay.pool.NUMPY_DEVICES", ())
    buffer, convert = ReplayBuffer(), torch.from_numpy if tensors else np.asarray
    buffer.add_steps(mapped(convert, step_at(0, [0, 1])))
    with pytest.raises(rollstore.EpisodeError, match=words):
        buffer.add_steps(mapped(convert, step_at(1, [0, 1]) | change))
    assert buffer.add_steps(mapped(convert, step_at(1, [0, 1]))).tolist() == [0, 1]
    assert len(buffer) == 4


def test_tensors_on_the_device_stay_there():
    def turn(t):
        step = mapped(lambda values: torch.from_numpy(values).to("meta"), step_at(t, range(64)))
        return step | {"terminated": np.zeros(64, bool)}

    buffer, steps = ReplayBuffer("1M", device="meta"), [turn(t) for t in range(2)]
    with Traffic():
        buffer.add_steps(steps[0])
    with Traffic() as traffic:
        buffer.add_steps(steps[1])
    assert traffic.counts["waits"] == 1  # For whether the observations were as promised.
    assert traffic.bytes_up == 64 * (3 * 8 + 2)  # Three lists of rows, and two flags.


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"observation": np.float32([0, 5])}, "is not the 'observation'"),
        ({"action": 0.5}, "without loss"),
        ({"action": np.zeros(1, np.int64)}, "same shape"),
        ({"reward": 1e300}, "without loss"),
        ({"reward": 2**24 + 1}, "without loss"),
        ({"reward": "1"}, "must hold numbers"),
        ({"terminated": 2}, "true or false"),
        ({"next_observation": np.ma.masked_equal(np.float32([0, 3]), 3)}, "masked"),
        ({"extra": 1}, "same fields"),
    ],
)
def test_steps_of_a_known_form_are_still_checked(change, words):
    def step(t):
        seen = np.float32([0, t])
        given = {"observation": seen, "next_observation": np.float32([0, t + 1]), "action": t}
        return given | {"reward": 0.1 if t else np.float32(0), "terminated": False}

    buffer = ReplayBuffer()
    for t in range(2):
        buffer.add_step(step(t))
    with pytest.raises(rollstore.EpisodeError, match=words):
        buffer.add_step(step(2) | change)
    buffer.add_step(step(2) | {"observation": np.float32([-0.0, 2])})
    assert_identical(buffer[:]["reward"], np.float32([0, 0.1, 0.1]))


def test_many_short_episodes_pass_through_beside_an_old_open_one():
    buffer = ReplayBuffer(700)
    buffer.add_step({"observation": -1}, "old")
    for t in range(60):
        buffer.add_steps({"observation": 100 * t + np.arange(100), "truncated": np.ones(100, bool)})
    assert buffer.add_step({"observation": -2}, "old") == 0
    assert buffer[:]["observation"].tolist() == [-1, -2, *range(6000 - 698, 6000)]


@pytest.mark.parametrize("method", ["add_step", "add_steps"])
def test_ctrl_c_between_taking_a_row_and_writing_it_leaves_no_step(monkeypatch, method):
    buffer, append = ReplayBuffer(99), EpisodeTable.append
    buffer.extend({"observation": np.arange(9)})
    buffer.add_step({"observation": 9})

    def interrupted(*arguments):
        assert append(*arguments) == 0
        raise KeyboardInterrupt

    monkeypatch.setattr(EpisodeTable, "append", interrupted)
    with pytest.raises(KeyboardInterrupt):
        getattr(buffer, method)({"observation": 10 if method == "add_step" else [10]})
    assert buffer[:]["observation"].tolist() == list(range(10))
