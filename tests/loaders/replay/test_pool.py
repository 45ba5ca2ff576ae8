"""A buffer on a device, for which tensors on the CPU stand in."""

import weakref

import numpy as np
import pytest
import torch

from rollstore.errors import UsageError
from rollstore.loaders import ReplayBuffer, SegmentLoader
from rollstore.loaders.replay import pool
from tests.loaders.devices import Stream


@pytest.fixture(autouse=True)
def _on_a_device(monkeypatch):
    monkeypatch.setattr(pool, "NUMPY_DEVICES", ())


@pytest.fixture
def device_bytes(monkeypatch):
    """Gives the device a size."""

    def limit(size):
        alive, allocate = weakref.WeakValueDictionary(), pool.allocate

        def limited(rows, field, device):
            if sum(each.nbytes for each in alive.values()) + rows * field.row_bytes > size:
                raise UsageError("They do not fit.")
            tensor = allocate(rows, field, device)
            alive[id(tensor)] = tensor
            return tensor

        monkeypatch.setattr(pool, "allocate", limited)

    return limit


def fill(buffer, episodes):
    for number in range(episodes):
        buffer.add({"observation": np.full((10, 100), number)})


@pytest.mark.parametrize("capacity", ["802K", 1000])
def test_a_buffer_can_fill_most_of_its_device(device_bytes, capacity):
    device_bytes(1_000_000)
    buffer = ReplayBuffer(capacity)
    loader = SegmentLoader(buffer, 1, 2)
    for _ in range(3):
        fill(buffer, 40)
        next(loader), next(loader)
    assert len(buffer) >= 990
    assert buffer[::10]["observation"][:, 0].tolist() == [i % 40 for i in buffer.ids]


def test_running_out_of_memory_loses_nothing(device_bytes):
    device_bytes(100_000)
    buffer = ReplayBuffer()
    with pytest.raises(UsageError, match="do not fit"):
        fill(buffer, 9)
    assert buffer[::10]["observation"][:, 0].tolist() == list(range(8))


def test_a_buffer_that_grew_in_inference_mode_takes_steps_outside_it():
    buffer = ReplayBuffer()
    with torch.inference_mode():
        fill(buffer, 3)
    fill(buffer, 1)
    assert buffer[::10]["observation"][:, 0].tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize("ring", [False, True])
def test_a_failed_write_leaks_no_rows(monkeypatch, ring):
    def step(t):
        return {"observation": [t, t], "next_observation": [t + 1] * 2, "truncated": [0, t == 1]}

    buffer = ReplayBuffer(6, ring=ring)
    buffer.add_steps(step(0))
    with monkeypatch.context() as patch:
        patch.setattr(pool, "put", None)
        for envs in ([0, 1], [2, 3]) * 5:
            with pytest.raises(TypeError):
                buffer.add_steps(step(1), envs)
    assert (buffer.ids, len(buffer)) == ([0, 1], 2)
    for t in (1, 2):
        buffer.add_steps(step(t))
    assert buffer[:]["observation"].tolist() == [0, 1, 2, 0, 1, 2]


def test_writes_and_reads_on_different_streams_wait_for_each_other(monkeypatch):
    collecting, training = Stream(), Stream()
    current, kept_for = [collecting], []
    monkeypatch.setattr("rollstore.loaders.cuda.current_stream", lambda device: current[0])
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, stream: kept_for.append(stream))
    buffer = ReplayBuffer()
    fill(buffer, 2)
    loader = SegmentLoader(buffer, 1, 2)
    assert (collecting.after, training.after) == ([], [])
    current[0] = training
    next(loader)
    assert (collecting.after, set(training.after)) == ([], {collecting})
    current[0] = collecting
    fill(buffer, 1)
    assert collecting.after == [training]
    assert set(kept_for) == {collecting, training}


@pytest.mark.parametrize(("order", "default_device"), [(-1, "cpu"), (1, "meta")])
def test_flipped_arrays_and_another_default_device_are_no_obstacle(order, default_device):
    buffer, seen = ReplayBuffer(), np.arange(9.0).reshape(3, 1, 3)[..., ::order]
    with torch.device(default_device):
        for t in range(2):
            buffer.extend({"observation": seen[t], "next_observation": seen[t + 1]})
    assert buffer[:]["observation"].tolist() == seen[:2, 0].tolist()


def test_the_first_next_values_are_cast_to_their_field():
    buffer = ReplayBuffer()
    buffer.add_steps({"observation": torch.zeros(2), "next_observation": torch.ones(2).double()})
    following = buffer.read(0, ["next_observation"])["next_observation"]
    assert (following.tolist(), following.dtype) == ([1], np.float32)
