import copy
import gc
import pickle
import threading
from itertools import islice

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils import _pytree as pytree

import rollstore
from rollstore.loaders import Batch, Epoch, Goal, Lanes, NStep, Prioritized, SegmentLoader, Sweep
from tests.loaders.reference import PLACEMENTS, assert_same, take
from tests.support import episode, episodes, flat, flip_bit

EVERYTHING = {
    "fields": ["observation", "action", "next_observation", NStep(2, 0.9), Goal()],
    "offsets": {"observation": [-1, 0]},
    "pad": "after",
}


def prefetch_threads():
    gc.collect()
    return [each for each in threading.enumerate() if each.name.startswith("rollstore-prefetch")]


@pytest.mark.parametrize("pad", ["none", "both"])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_batch_owns_its_memory(work, pad, placement):
    work.read(episodes(9, 8))
    options = {**EVERYTHING, "pad": pad, "placement": placement}
    loader, twin = (SegmentLoader(work.store, 3, 4, **options) for _ in range(2))
    kept, expected = next(loader), copy.deepcopy(next(twin))
    for batch, clean in zip(islice(loader, 100), twin, strict=False):
        assert_same(batch, clean)
        pytree.tree_map(torch.Tensor.zero_, batch)
    assert_same(kept, expected)


def test_the_loader_says_how_many_episodes_are_too_short(work):
    work.read(episodes(2, 5, 1))
    with pytest.warns(UserWarning, match="2 of 3 episodes are too short") as caught:
        assert SegmentLoader(work.store, 3, 1).skipped == 2
    assert caught[0].filename == __file__


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("sampler", [Prioritized(), Lanes()])
def test_every_tensor_is_on_the_device_and_none_is_read_back(work, placement, sampler):
    """A meta tensor has no values, so anything that would wait for a GPU's fails here."""
    work.read(episodes(5, 9))
    stores, options = [work.store] * 2, {**EVERYTHING, "placement": placement, "sampler": sampler}
    on_cpu = take(SegmentLoader(stores, 3, 5, **options), 3)
    on_meta = take(SegmentLoader(stores, 3, 5, device="meta", **options), 3)
    for found, expected in zip(*map(pytree.tree_leaves, (on_meta, on_cpu)), strict=True):
        assert (found.is_meta, found.shape, found.dtype) == (True, expected.shape, expected.dtype)


def test_a_batch_moves_to_a_device_whole(work):
    work.read(episodes(5))
    batch = next(SegmentLoader([work.store], 3, 2, sampler=Prioritized(), **EVERYTHING))
    with FakeTensorMode(allow_non_fake_inputs=True):
        moved = batch.to("meta")
    assert len(pytree.tree_leaves(moved)) == len(pytree.tree_leaves(batch))
    assert all(each.is_meta for each in [*moved.values(), *moved.masks.values(), moved.weight])


def test_a_batch_is_a_pytree_a_mapping_and_a_tensordict(work):
    work.read(episodes(5))
    batch = next(SegmentLoader(work.store, 3, 2, **EVERYTHING))
    first = pytree.tree_map(lambda tensor: tensor[:1], batch)
    assert isinstance(first, Batch)
    assert (first["action"].shape, first.masks["observation"].shape) == ((1, 3), (1, 2))
    assert len({pytree.keystr(path) for path, _ in pytree.tree_leaves_with_path(batch)}) == len(
        pytree.tree_leaves(batch)
    )
    assert_same(pickle.loads(pickle.dumps(batch)), batch)

    table = batch.to_tensordict()
    assert table.batch_size == (2,)
    assert torch.equal(table[1]["action"], batch["action"][1])
    assert torch.equal(table["segment", "masks", "observation"], batch.masks["observation"])
    assert torch.equal(table["segment", "start"], batch.start)

    other = batch.copy()
    other["bonus"] = other.pop("observation")
    assert ("observation" in batch, "bonus" in batch) == (True, False)


def test_a_transform_sees_each_batch_that_is_consumed(work):
    work.read(episodes(9))
    calls = []

    def doubled(batch):
        calls.append(threading.current_thread())
        batch["action"] = 2 * batch["action"]
        return batch

    batch = next(SegmentLoader(work.store, 3, 2, transform=doubled, prefetch=3))
    assert torch.equal(batch["action"][:, 0], 2 * (batch.start + 1))
    assert calls == [threading.current_thread()]


def test_prefetching_changes_no_batch(work):
    work.read(episodes(9, 4))
    plain, ahead = (
        SegmentLoader(work.store, 3, 2, sampler=Epoch(), prefetch=depth, **EVERYTHING)
        for depth in (0, 3)
    )
    for count in (None, 2, None):
        assert_same(list(islice(ahead, count)), list(islice(plain, count)))


def test_an_error_in_the_prefetch_thread_reaches_the_trainer_and_loses_no_batch(work):
    work.save("a.pkl", episodes(4))
    work.ingest()
    before = set(work.path.glob("parts/*/data/action/c.0"))
    work.read(episodes(4, first=1), name="b.pkl")
    [shard] = set(work.path.glob("parts/*/data/action/c.0")) - before
    loader = SegmentLoader(work.store, 4, 1, sampler=Sweep(), placement="compressed")
    flip_bit(shard, 3)
    assert next(loader).episode.tolist() == [0]
    with pytest.raises(rollstore.DamagedStoreError, match="fails its checksum"):
        next(loader)
    flip_bit(shard, 3)
    assert next(loader)["action"].tolist() == [[1001, 1002, 1003, 1004]]


def test_a_dropped_or_closed_loader_leaves_no_thread(work):
    work.read(episodes(9))
    assert prefetch_threads() == []
    before = set(threading.enumerate())
    loader = SegmentLoader(work.store, 3, 2, prefetch=2)
    with loader:
        first = next(loader)
        assert len(prefetch_threads()) == 1
    assert prefetch_threads() == []
    assert_same([first, next(iter(loader))], take(SegmentLoader(work.store, 3, 2), 2))
    assert set(threading.enumerate()) > before
    del loader
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"fields": ["observations"]}, "Did you mean 'observation'"),
        ({"fields": ["next_obs"]}, "There is no field 'next_obs'"),
        ({"fields": ["n_step_return"]}, r"put an object such as NStep\(3"),
        ({"fields": ["goal_observation"]}, r"put an object such as Goal\("),
        ({"fields": [NStep]}, "such as ReturnToGo"),
        ({"fields": [NStep(0, 0.9)]}, "n must be a whole number"),
        ({"fields": [Goal("random")]}, "'geometric'"),
        ({"fields": [Goal(fields="state")]}, "There is no field 'state'"),
        ({"offsets": {"actions": [0]}}, "Did you mean 'action'"),
        ({"offsets": {"action": [0.5]}}, "must be an integer"),
        ({"offsets": {"action": []}}, "must be an integer"),
        ({"offsets": [0, 1]}, "must be a dict"),
        ({"length": 6}, "the longest has 5 steps"),
        ({"length": 0}, "length must be a whole number"),
        ({"length": None, "pad": "both"}, "Whole episodes are padded at the end"),
        ({"batch_size": 2.5}, "batch_size must be a whole number"),
        ({"seed": -1}, "seed must be"),
        ({"pad": "left"}, "'before'"),
        ({"pad": (3, 0)}, "below length=3"),
        ({"pad": "both", "sampler": Lanes()}, "cannot pad before"),
        ({"fill": "mirror"}, "'edge'"),
        ({"sampler": "uniform"}, "such as Uniform"),
        ({"placement": "ram"}, "'mmap'"),
        ({"placement": {"actoin": "mmap"}}, "Did you mean 'action'"),
        ({"device": "cuda:99"}, 'Use device="cpu"'),
        ({"transform": 3}, "function of a batch"),
        ({"prefetch": -1}, "prefetch must be"),
        ({"rank": 1}, "both rank and world_size"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"store": "a/path"}, r"rollstore\.open"),
        ({"store": []}, r"rollstore\.open"),
    ],
)
def test_a_bad_request_fails_when_the_loader_is_built(work, cache, change, words):
    work.read(flat([episode(0, 5)]))
    with pytest.raises(rollstore.RollstoreError, match=words):
        SegmentLoader(**{"store": work.store, "length": 3, "batch_size": 2, **change})
    assert not cache.exists()


def test_an_empty_split_is_explained(work):
    work.read(episodes(5))
    empty = work.store.select(split="test")
    with pytest.raises(rollstore.RollstoreError, match="no episodes to draw from"):
        SegmentLoader(empty, 3, 2)
    with pytest.raises(rollstore.RollstoreError, match="in store 1 of the list"):
        SegmentLoader([work.store, empty], 3, 2)


def test_a_batch_and_its_loader_say_what_they_hold(work):
    work.read(episodes(3))
    batch = next(loader := SegmentLoader(work.store, 2, 5, fields=["observation"]))
    batch["note"] = "added by a transform"
    assert repr(batch) == "<Batch on cpu: observation float32 (5, 2, 2), note str>"
    assert repr(loader).startswith("<SegmentLoader of 5 x 2 by Uniform(), from <Store")


def test_fields_that_a_list_s_stores_do_not_share_are_named(fresh):
    stores = []
    for width, more in [(3, {}), (5, {"value": [1.0, 2.0]})]:
        work = fresh()
        work.read({"obs": torch.ones(2, width).numpy(), "action": [0, 1], **more})
        stores.append(work.store)
    words = r"'observation', 'value'.*float32 \(3,\) or float32 \(5,\)"
    with pytest.warns(UserWarning, match=words):
        assert "observation" not in next(SegmentLoader(stores, 1, 2))
    assert "action" in next(SegmentLoader(stores, 1, 2, fields=["action"]))
