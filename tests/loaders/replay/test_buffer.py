import os
import pickle
import sys
import threading
import weakref
from itertools import pairwise

import numpy as np
import pytest
import torch

import rollstore
from rollstore.loaders import (
    Epoch,
    Lanes,
    Mixture,
    NStep,
    Prioritized,
    ReplayBuffer,
    SegmentLoader,
    Uniform,
    VisitCount,
)
from tests.loaders.reference import (
    SAMPLERS,
    addresses,
    addresses_of,
    assert_distribution,
    assert_same,
    name_of,
    take,
)
from tests.support import assert_identical, episodes


def steps(number, length):
    return {"observation": 1000 * number + np.arange(length)}


def test_a_ring_of_five_holds_the_last_five():
    for count, expected in {5: [0, 1, 2, 3, 4], 7: [2, 3, 4, 5, 6]}.items():
        singly, at_once = ReplayBuffer(5, ring=True), ReplayBuffer(5, ring=True)
        for value in range(count):
            singly.add_step({"observation": value})
        at_once.extend(steps(0, count))
        for buffer in (singly, at_once):
            assert (len(buffer), buffer[:]["observation"].tolist()) == (5, expected)


def test_steps_are_read_by_position_within_bounds():
    buffer = ReplayBuffer(5)
    for number in range(3):
        buffer.add(steps(number, 2))
    reads = [0, -1, slice(1, None, 2), [[3, 0]], torch.tensor([2]), []]
    expected = [1000, 2001, [1001, 2001], [[2001, 1000]], [2000], []]
    assert [buffer[index]["observation"].tolist() for index in reads] == expected
    assert len(list(buffer)) == 4
    for index in (4, -5, [0, 4]):
        with pytest.raises(IndexError, match="holds 4 steps") as caught:
            buffer[index]
        assert isinstance(caught.value, rollstore.RollstoreError)
    with pytest.raises(rollstore.RollstoreError, match="indexed by integers"):
        buffer["observation"]
    with pytest.raises(rollstore.RollstoreError, match="may have been evicted"):
        buffer.read(0)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_values_are_copied_in_and_out(wrap):
    buffer, mine = ReplayBuffer(3), np.arange(3)
    buffer.add({"observation": wrap(mine)})
    mine += 10
    buffer.read(0)["observation"][:] = buffer[:]["observation"][:] = -1
    assert buffer.read(0)["observation"].tolist() == [0, 1, 2]
    buffer.add(steps(1, 3))
    assert mine.tolist() == [10, 11, 12]


def test_dtypes_stay_and_other_ones_go_in_only_without_loss():
    buffer = ReplayBuffer()
    frame = np.full((2, 2), 255, np.uint8)
    step = {"observation": {"eye": frame}, "action": 16777217, "reward": 0, "value": np.float32(1)}
    buffer.add_step(step)
    buffer.add_step(step | {"action": np.int8(3), "reward": 0.5, "value": 0.1, "truncated": 1})
    found = buffer.read(0)
    assert_identical(found["observation.eye"], np.stack([frame] * 2))
    assert_identical(found["action"], [16777217, 3])
    assert_identical(found["reward"], [0, 0.5])
    assert_identical(found["value"], np.float32([1, 0.1]))
    for change in (
        {"action": 0.5},
        {"value": 16777217},
        {"value": 1e300},
        {"value": np.float64(0.1)},
        {"observation": {"eye": -1 * np.ones((2, 2))}},
    ):
        with pytest.raises(rollstore.RollstoreError, match="without loss"):
            buffer.add_step(step | change)


def test_a_fragment_is_cut_where_its_episodes_end():
    buffer = ReplayBuffer()
    first = {"observation": [0, 1, 10, 20], "next_observation": [1, 2, 11, 21]}
    assert buffer.extend(first | {"terminated": [0, 1, 0, 0], "truncated": [0, 0, 1, 0]}) == [
        0,
        1,
        2,
    ]
    assert buffer.extend({"observation": [21], "next_observation": [22]}) == [2]
    found = [buffer.read(i, ["next_observation"])["next_observation"].tolist() for i in buffer.ids]
    assert found == [[1, 2], [11], [21, 22]]


@pytest.mark.parametrize(
    ("method", "given", "words"),
    [
        ("add", steps(0, 9), "9 steps is larger than the buffer's capacity of 8 steps"),
        ("add", steps(0, 7), "open episodes fill"),
        ("add", {"observation": [1, 2], "terminated": [1, 0]}, "only an episode's last row"),
        ("add", {"observation": [1, 2], "done": [0, 1]}, "Call it 'terminated'"),
        ("add", {"observation": [1, 2], "terminated": [0, 2]}, "true or false"),
        ("add", {"observation": [1, 2], "action": [1, 2]}, "same fields every time"),
        ("add", {"observation": [1, 2], "action": [1, 2, 3]}, "'action' has 3"),
        ("add", {"observation": [[1], [2]]}, "same shape"),
        ("add", {"observation": [[1], [2, 3]]}, "as one array"),
        ("add", {"observation": ["a"]}, "must hold numbers"),
        ("add", {"observation": []}, "at least one"),
        ("add", [1, 2], "dict of arrays"),
        ("add", {"observation": [1, 2], "next_observation": [5, 6]}, "is not the 'observation'"),
        ("extend", {"observation": [7]}, "is not the 'observation'"),
        ("extend", {"observation": range(2, 13), "truncated": np.arange(11) == 1}, "larger than"),
    ],
)
def test_a_refused_call_changes_nothing(method, given, words):
    buffer = ReplayBuffer(8)
    buffer.add(steps(5, 3))
    buffer.extend({"observation": [0, 1], "next_observation": [1, 2]})
    with pytest.raises(rollstore.RollstoreError, match=words):
        getattr(buffer, method)(given)
    assert buffer[:]["observation"].tolist() == [5000, 5001, 5002, 0, 1]
    assert buffer.add(steps(0, 1)) == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"capacity": 0}, "whole number"),
        ({"capacity": 1e6}, "whole number"),
        ({"capacity": "1000"}, "as an integer"),
        ({"capacity": "lots"}, "such as 500M"),
        ({"capacity": "120%"}, "from 0 to 100"),
        ({"capacity": 3, "unit": "episodes", "ring": True}, "in steps or bytes"),
        ({"device": "cuda:99"}, 'Use device="cpu"'),
    ],
)
def test_a_bad_capacity_is_explained(options, words):
    with pytest.raises(rollstore.RollstoreError, match=words):
        ReplayBuffer(**options)


@pytest.mark.parametrize(("capacity", "most"), [(1000, 1000), ("10K", 999), ("50%", 2560)])
def test_memory_doubles_up_to_the_capacity(capacity, most):
    buffer, sizes = ReplayBuffer(capacity), {}
    for number in range(200):
        buffer.add(steps(number, 10))
        sizes[buffer._state.contents.pool.size] = None
    sizes = list(sizes)
    assert sizes[0] < 20
    assert all(1.9 < after / before < 2.2 for before, after in pairwise(sizes))
    assert len(buffer) <= sizes[-1] <= max(most, 4000 * (capacity == "50%"))


def test_a_loader_waits_for_a_buffer_to_fill():
    buffer = ReplayBuffer()
    loader = SegmentLoader(buffer, 3, 4)
    for value, words in enumerate(["Add some first", "longest has 1", "longest has 2"]):
        assert not loader.ready
        with pytest.raises(rollstore.RollstoreError, match=words):
            next(loader)
        buffer.add_step({"observation": value})
    assert next(loader)["observation"].tolist() == [[0, 1, 2]] * 4
    buffer.clear()
    assert not loader.ready


@pytest.mark.parametrize("sampler", SAMPLERS, ids=name_of)
def test_a_buffer_gives_the_batches_of_its_store(work, sampler):
    work.read(episodes(7, 3, 12, 9))
    store, options = work.store.select(ids=[0, 2, 3]), {"sampler": sampler, "pad": "after"}
    fields = ["action", "next_observation", NStep(2, 0.9)]
    found, expected = (
        take(SegmentLoader(each, 3, 4, fields=fields, **options), 12)
        for each in (ReplayBuffer.from_store(store), store)
    )
    assert_same(found, expected)


def test_a_buffer_starts_with_the_newest_episodes_that_fit(work):
    work.read(episodes(7, 3, 4, 5))
    with pytest.warns(UserWarning, match="only the newest 2 of 4"):
        buffer = ReplayBuffer.from_store(work.store, 10, fields=["action"])
    assert (buffer.ids, list(buffer.fields)) == ([2, 3], ["action", "terminated", "truncated"])
    assert buffer.add({"action": [1]}) == 4
    with pytest.raises(rollstore.RollstoreError, match="larger than the buffer's capacity"):
        ReplayBuffer.from_store(work.store, 4)


def test_priorities_follow_their_episodes_through_eviction():
    buffer = ReplayBuffer(3, unit="episodes")
    loader = SegmentLoader(buffer, 1, 500, sampler=Prioritized(1))
    for number in range(3):
        buffer.add(steps(number, 2))
    loader.update_priorities([0, 1, 2, 2], [0, 1, 0, 1], [9, 4, 0, 2])
    buffer.add(steps(3, 1))
    assert loader.update_priorities([0, 3], [0, 0], [50, 3]) == 1
    buffer.add(steps(4, 1))
    assert_distribution(addresses(loader, 30), {(2, 1): 2, (3, 0): 3, (4, 0): 9})


def test_visits_follow_their_episodes_through_eviction():
    buffer = ReplayBuffer(8)
    loader = SegmentLoader(buffer, 1, 4, sampler=VisitCount(0))
    buffer.add(steps(0, 4))
    for number in range(1, 9):
        take(loader, 3)
        buffer.add(steps(number, 4))
        batch = next(loader)
        assert sorted(batch["observation"][:, 0].tolist()) == [1000 * number + t for t in range(4)]


def test_an_epoch_keeps_its_episodes_and_masks_those_that_are_evicted():
    buffer = ReplayBuffer(6)
    for number in range(3):
        buffer.add(steps(number, 2))
    loader = SegmentLoader(buffer, 1, 1, sampler=Epoch(shuffle=False))
    epoch = iter(loader)
    assert addresses_of(next(epoch)) == [(0, 0)]
    buffer.add(steps(3, 2))
    assert addresses(epoch) == [(-1, 0), (1, 0), (1, 1), (2, 0), (2, 1)]
    assert addresses(loader) == [(i, t) for i in (1, 2, 3) for t in (0, 1)]


def test_a_store_and_a_buffer_mix(work):
    work.read(episodes(4))
    buffer = ReplayBuffer(2)
    loader = SegmentLoader([work.store, buffer], 1, 64, fields=["action"], sampler=Mixture([1, 1]))
    for value in (-1, -2):
        buffer.add({"action": [value] * 2})
        batch = next(loader).squeeze()
        assert set(batch.source.tolist()) == {0, 1}
        assert torch.equal(batch["action"], torch.where(batch.source == 1, value, batch.start + 1))


def test_a_buffer_on_a_device_is_gathered_there():
    buffer = ReplayBuffer(10, device="meta")
    for number in range(5):
        buffer.add({"observation": torch.ones(4, 2) * number, "action": [1, 2, 3]})
    batch = next(SegmentLoader(buffer, 2, 5, fields=["next_observation"], device="meta"))
    assert (batch["next_observation"].is_meta, batch["next_observation"].shape) == (True, (5, 2, 2))
    with pytest.raises(rollstore.RollstoreError, match='device="meta"'):
        SegmentLoader(buffer, 2, 5)


@pytest.mark.parametrize("sampler", [Uniform(), Prioritized()], ids=name_of)
def test_one_thread_adds_while_another_samples(sampler):
    buffer, stop = ReplayBuffer(50, ring=True), threading.Event()
    buffer.extend(steps(0, 5), "first")
    loader = SegmentLoader(buffer, 3, 16, sampler=sampler, pad="after")

    def collect():
        while not stop.is_set():
            number = buffer.ids[-1] + 1
            for t in range(7):
                buffer.add_step({"observation": 1000 * number + t, "terminated": t == 6})

    interval, collector = sys.getswitchinterval(), threading.Thread(target=collect)
    sys.setswitchinterval(1e-5)
    collector.start()
    try:
        while (batch := next(loader)).episode.max() < 100 and collector.is_alive():
            expected = 1000 * batch.episode[:, None] + batch.start[:, None] + torch.arange(3)
            assert torch.equal(batch["observation"], expected * batch.mask)
        assert collector.is_alive()
    finally:
        stop.set()
        collector.join()
        sys.setswitchinterval(interval)


def test_a_checkpoint_writes_only_what_changed(tmp_path):
    buffer, path = ReplayBuffer(100), tmp_path / "saved"
    buffer.add(steps(0, 50))
    buffer.extend(steps(1, 5))
    assert buffer.checkpoint(path) == 1
    buffer = ReplayBuffer.restore(path)
    buffer.add_step({"observation": 1005})
    buffer.add(steps(2, 7))
    assert buffer.checkpoint(path) == 2
    first, second = (rollstore.open(path, v)._snapshot.parts for v in (1, 2))
    assert [part.rows for name, part in second.items() if name not in first] == [6 + 7]
    assert rollstore.open(path).read(1)["observation"].tolist() == list(range(1000, 1006))

    earlier = ReplayBuffer.restore(path, version=1)
    assert (len(earlier), earlier.checkpoint(path), len(ReplayBuffer.restore(path))) == (55, 3, 55)


def test_checkpoints_and_other_stores_never_overwrite_each_other(work):
    work.read(episodes(3))
    buffer, path = ReplayBuffer.from_store(work.store), work.folder / "saved"
    buffer.checkpoint(path)
    refusals = {
        "episodes of its own": lambda: buffer.checkpoint(work.path),
        "another buffer": lambda: ReplayBuffer().checkpoint(path),
        "a replay buffer's checkpoints": lambda: rollstore.ingest(work.logs, path),
        "from_store": lambda: ReplayBuffer.restore(work.path),
        "not pickled": lambda: pickle.dumps(buffer),
    }
    for words, call in refusals.items():
        with pytest.raises(rollstore.RollstoreError, match=words):
            call()
    assert (work.store.version, rollstore.open(path).version) == (1, 1)


def test_a_lane_is_told_to_reset_where_a_ring_has_cut_its_episode():
    buffer = ReplayBuffer(12, ring=True)
    buffer.add(steps(0, 12))
    loader = SegmentLoader(buffer, 4, 1, sampler=Lanes())
    next(loader)
    buffer.add(steps(1, 6))
    batch = next(loader)
    assert batch["observation"].tolist() == [[0, 0, 6, 7]]
    assert batch["is_first"].tolist() == [[False, False, True, False]]


def test_a_loader_outlasts_a_spell_of_too_few_steps(tmp_path):
    buffer = ReplayBuffer()
    buffer.add(steps(0, 8))
    loader = SegmentLoader(buffer, 1, 4, sampler=Epoch(drop_last=True))
    next(loader)
    held = weakref.ref(buffer._state.contents.pool._tensors["observation"])
    buffer.clear()
    buffer.add(steps(1, 2))
    assert (held(), loader.ready) == (None, False)
    buffer.checkpoint(tmp_path / "saved", loader)
    loader.load_state_dict(ReplayBuffer.restore(tmp_path / "saved").loader_state)
    buffer.add(steps(2, 2))
    assert sorted(take(loader, 2)[1].episode.tolist()) == [1, 1, 2, 2]


def test_a_forked_copy_takes_no_steps():
    buffer = ReplayBuffer()
    if not (child := os.fork()):
        try:
            buffer.add(steps(0, 1))
        except rollstore.RollstoreError:
            os._exit(3)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
