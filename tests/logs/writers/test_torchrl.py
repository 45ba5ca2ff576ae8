import io

import numpy as np
import pytest
import torch
from tensordict import TensorDict

from tests.support import assert_episodes, episode, flat

data = pytest.importorskip("torchrl.data")
split_trajectories = pytest.importorskip("torchrl.collectors.utils").split_trajectories

FIRST = [episode(0, 4), episode(1, 5, "truncated"), episode(2, 3), episode(3, 4)]
SECOND = [episode(4, 6), episode(5, 3), episode(6, 7, "truncated")]


def steps(pieces):
    log = {key: torch.from_numpy(values) for key, values in flat(pieces, twin=True).items()}
    flags = {key: log[key][:, None] for key in ("terminated", "truncated")}
    flags["done"] = flags["terminated"] | flags["truncated"]
    outcome = {"observation": log["next_observations"], "reward": log["rewards"][:, None], **flags}
    step = {
        "observation": log["observations"],
        "action": log["actions"],
        "collector": {"traj_ids": log["actions"] // 1000},
        "next": outcome,
    }
    return TensorDict(step, len(log["actions"]))


def buffer_of(batches, size, kind=data.LazyTensorStorage, **options):
    """A buffer whose unwritten rows hold what could be steps, as reused memory does."""
    buffer = data.TensorDictReplayBuffer(storage=kind(size, **options))
    for batch in batches:
        buffer.extend(batch.clone())
    if kind is not data.ListStorage:
        held = buffer._storage._storage
        written = len(buffer) // (held.shape[1] if options else 1)
        for values in held[written:].values(True, True):
            values.copy_(torch.arange(values.numel()).reshape(values.shape) % 3)
    return buffer


def saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def spans(found):
    for one in found:
        assert (np.diff(one["action"]) == 1).all()
    return sorted((int(one["action"][0]), int(one["action"][-1])) for one in found)


WAYS = {
    "state_dict": lambda buffer: buffer.state_dict(),
    "in a checkpoint": lambda buffer: {"step": 7, "replay": buffer.state_dict()},
    "buffer": lambda buffer: buffer,
    "storage": lambda buffer: buffer.storage,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", [data.LazyTensorStorage, data.ListStorage])
@pytest.mark.parametrize(("size", "first"), [(30, 0), (17, 0), (16, 0), (12, 1), (7, 2)])
def test_only_written_rows_are_read_and_the_oldest_first(work, way, kind, size, first):
    work.read(saved(WAYS[way](buffer_of(steps(FIRST).split(2), size, kind))))
    assert_episodes(work, FIRST[first:])
    assert work.column("ending")[-3:] == ["truncated", "terminated", "terminated"][first // 2 :]
    assert "index" not in work.store.fields


def test_a_buffer_that_is_saved_again_and_again_stores_each_episode_once(work):
    for count in (3, 7, 11, 14, 16):
        batches = steps(FIRST)[:count].split(1)
        work.read(saved(buffer_of(batches, 9, data.LazyMemmapStorage).state_dict()))
    assert sorted(work.column("length")) == [3, 4, 4, 5]


def test_a_storage_alone_has_no_cursor(fresh):
    (work := fresh()).read(saved(buffer_of([steps(FIRST)], 30).storage.state_dict()))
    assert_episodes(work, FIRST)
    assert (work.summary["rows"]["padding"], "cursor" in work.warnings) == (14, False)
    (work := fresh()).read(saved(buffer_of([steps(FIRST)], 16).storage.state_dict()))
    assert "torch.save(buffer.state_dict()" in work.warnings


BOTH = torch.stack([steps(FIRST), steps(SECOND)])
WHOLE = [(1, 4), (1001, 1005), (2001, 2003), (3001, 3004), (4001, 4006), (5001, 5003), (6001, 6007)]
NEWEST = [*WHOLE[1:4], (4005, 4006), *WHOLE[5:]]


@pytest.mark.parametrize("way", ["state_dict", "buffer"])
@pytest.mark.parametrize(
    ("rows", "expected"), [(20, WHOLE), (32, WHOLE), (99, WHOLE), (12, NEWEST)]
)
def test_a_storage_with_an_axis_for_environments(work, way, rows, expected):
    if (way, rows) == ("state_dict", 32):  # An older release's state is refused as in doubt.
        pytest.importorskip("torchrl", minversion="0.15")
    buffer = buffer_of(BOTH.split(4, dim=1), 2 * rows, ndim=2)
    assert spans(work.read(saved(WAYS[way](buffer)))) == expected


def test_without_a_cursor_the_length_of_two_axes_is_in_doubt(fresh):
    buffer = buffer_of([BOTH], 99 * 2, ndim=2)
    assert "torch.save(buffer.state_dict()" in fresh().refusal(saved(buffer.storage.state_dict()))
    assert spans(fresh().read(saved(buffer.state_dict()))) == WHOLE


@pytest.mark.parametrize(
    ("batches", "size"),
    [
        ([batch.reshape(-1) for batch in BOTH.split(4, dim=1)], 40),
        (BOTH.split(4, dim=1), 11),
        ([BOTH.permute(1, 0)], 21),
        ([split_trajectories(BOTH, prefix="collector")], 9),
    ],
    ids=["flattened", "a stretch in each row", "a step of each environment in each row", "padded"],
)
def test_the_batches_of_several_environments_give_whole_episodes(work, batches, size):
    assert spans(work.read(saved(buffer_of(batches, size).state_dict()))) == WHOLE


@pytest.mark.parametrize(
    ("batch", "size", "options", "expected"),
    [
        (steps(FIRST)[:14], 30, {}, [*WHOLE[:3], (3001, 3002)]),
        (steps(FIRST), 12, {}, WHOLE[1:4]),
        (BOTH, 40, {"ndim": 2}, WHOLE),
        (BOTH, 24, {"ndim": 2}, NEWEST),
    ],
)
def test_an_hdf5_checkpoint(work, tmp_path, batch, size, options, expected):
    if size == 40:  # An older release fails to write two axes that are not full.
        pytest.importorskip("torchrl", minversion="0.15")
    buffer = buffer_of(batch.split(2, dim=-1), size, **options)
    buffer.storage.checkpointer = data.H5StorageCheckpointer()
    buffer.dumps(tmp_path / "dump")
    assert spans(work.read((tmp_path / "dump/storage/checkpoint.h5").read_bytes())) == expected


def test_a_recipe_that_goes_past_the_buffer_is_warned_of(work):
    log = saved(buffer_of([steps(FIRST)], 16).state_dict())
    work.read(log, 'read.key = "_storage._storage"\nread.layout = "flat"')
    assert "Remove read.key and read.layout" in work.warnings
    work.read(log, "")
    assert_episodes(work, FIRST)
    assert "Remove" not in work.warnings
