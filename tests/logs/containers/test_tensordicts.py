"""The memory maps of TensorDict, and the folders that TorchRL's buffers dump."""

import numpy as np
import pytest
import torch
from tensordict import TensorDict, lazy_stack
from torchrl.data import (
    FlatStorageCheckpointer,
    LazyMemmapStorage,
    LazyTensorStorage,
    ReplayBuffer,
    TensorDictReplayBuffer,
)

import rollstore
from tests.logs.containers.trees import tree_of


def steps(start, stop):
    """Episodes of ten steps, whose actions count them."""
    count = torch.arange(start, stop)[:, None]
    after = {"observation": count + 1.5, "reward": count / 7, "done": count % 10 == 9}
    now = {"observation": count + 0.5, "action": count + 0.0, "done": count < 0}
    return TensorDict({**now, "next": after}, [stop - start])


def actions(work):
    work.ingest()
    found = [work.store.read(each)["action"] for each in work.column("id")]
    return np.concatenate(found).ravel().tolist()


@pytest.mark.parametrize("stacked", [False, True])
def test_a_tensordict_is_read(work, stacked):
    log = lazy_stack([steps(0, 10), steps(10, 20)]) if stacked else steps(0, 20)
    log.memmap(work.logs / "maps")
    assert actions(work) == list(range(20))
    assert work.column("length") == [10, 10]


def test_odd_entries_are_read_or_named(tmp_path):
    pytest.importorskip("tensordict", minversion="0.15")  # Older ones cannot save such a key.
    odd = {"a/b c": torch.ones(2), "task": "lift", "half": torch.ones(2, dtype=torch.bfloat16)}
    steps(0, 2).update(odd).memmap(tmp_path / "maps")
    tree = tree_of(tmp_path / "maps")
    assert (tree["a/b c"].tolist(), tree["task"]) == ([1, 1], "lift")
    assert "bfloat16" in tree["half"].what


@pytest.mark.parametrize("written", [20, 30, 40])
@pytest.mark.parametrize("kind", ["tensors", "memory maps", "dicts"])
def test_a_dump_gives_the_written_steps_oldest_first(work, kind, written):
    storage = (LazyMemmapStorage if kind == "memory maps" else LazyTensorStorage)(30)
    buffer = (ReplayBuffer if kind == "dicts" else TensorDictReplayBuffer)(storage=storage)
    for start in range(0, written, 10):
        batch = steps(start, start + 10)
        buffer.extend(batch.to_dict() if kind == "dicts" else batch)
    buffer.dumps(work.logs / "buffer")
    assert actions(work) == list(range(written))[-30:]


def test_a_dump_of_two_environments(work):
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(60, ndim=2))
    buffer.extend(torch.stack([steps(0, 20), steps(100, 120)]))
    buffer.dumps(work.logs)
    assert actions(work) == [*range(20), *range(100, 120)]


def test_a_compact_dump_is_refused_with_advice_that_works(work):
    storage, checkpointer = LazyTensorStorage(30), FlatStorageCheckpointer()
    buffer = TensorDictReplayBuffer(storage=storage, checkpointer=checkpointer)
    buffer.extend(steps(0, 20))
    buffer.dumps(work.folder / "buffer")
    with pytest.raises(rollstore.IngestError, match=r"compact form.*state_dict"):
        rollstore.ingest(work.folder / "buffer", work.folder / "other")
    torch.save(buffer.state_dict(), work.logs / "buffer.pt")
    assert actions(work) == list(range(20))


@pytest.mark.parametrize("name", ["action.memmap", "next/meta.json", "meta.json"])
def test_a_file_that_is_cut_short_is_refused(work, name):
    steps(0, 20).memmap(work.logs)
    work.save(name, (work.logs / name).read_bytes()[:-4])
    with pytest.raises(rollstore.IngestError, match="memory maps is truncated"):
        work.ingest()


def test_saved_weights_are_ignored(work):
    TensorDict.from_module(torch.nn.Linear(2, 2)).data.memmap(work.logs / "policy")
    steps(0, 10).memmap(work.logs / "maps")
    assert actions(work) == list(range(10))


def test_another_log_among_the_maps_is_named(work):
    steps(0, 10).memmap(work.logs)
    work.save("other.npz", {"obs": np.ones((3, 2))})
    assert "'other.npz' in it was not read" in " ".join(work.ingest()["warnings"])


def test_a_buffer_of_tuples_is_refused_with_the_keys_that_a_recipe_needs(work):
    buffer, log = ReplayBuffer(storage=LazyTensorStorage(25)), steps(0, 20)
    buffer.extend((log["observation"], log["action"], log["next", "done"]))
    buffer.dumps(work.logs / "buffer")
    with pytest.raises(rollstore.IngestError, match="They are '0', '1', '2'"):
        work.ingest()
    work.ingest('[roles]\nobservation = "0"\naction = "1"\ndone = "2"')
    assert actions(work) == list(range(20))
