"""Use under torch's `DataLoader`."""

import multiprocessing
import pickle
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset

import rollstore
from rollstore.loaders import (
    Epoch,
    Goal,
    Prioritized,
    ReplayBuffer,
    SegmentDataset,
    SegmentLoader,
    VisitCount,
)
from tests.loaders.reference import PLACEMENTS, assert_same, take
from tests.support import episodes

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
OPTIONS = {"fields": ["action", "next_observation", Goal()], "pad": "after"}
# Workers of a fork server then start at once.
multiprocessing.set_forkserver_preload(["rollstore.loaders"])


def test_items_and_batches_are_those_of_an_epoch_in_order(work):
    work.read(episodes(5, 2, 6))
    dataset = SegmentDataset(work.store, 3, **OPTIONS)
    expected = list(SegmentLoader(work.store, 3, 4, sampler=Epoch(shuffle=False), **OPTIONS))
    assert len(dataset) == len(list(dataset)) == 13
    for wrapped in (dataset, Subset(dataset, range(13)), ConcatDataset([dataset])):
        assert_same(list(DataLoader(wrapped, batch_size=4)), expected)
    last = dataset[-1]
    assert (last["action"].tolist(), last.mask.tolist()) == ([2006, 0, 0], [True, False, False])
    own = DataLoader(dataset, batch_size=4, collate_fn=lambda items: [i.start for i in items])
    assert next(iter(own)) == [0, 1, 2, 3]
    with pytest.raises(IndexError, match="no window 13"):
        dataset[13]


def test_a_batch_of_a_dataset_is_one_read(work):
    work.read(episodes(9))
    sizes = []
    dataset = SegmentDataset(work.store, 2, transform=lambda b: sizes.append(len(b.start)) or b)
    assert isinstance(dataset, Dataset)
    assert len(list(DataLoader(dataset, batch_size=5))) == 2
    assert sizes == [5, 3]


def test_goals_change_with_the_epoch(work):
    work.read(episodes(50))
    dataset = SegmentDataset(work.store, 20, fields=[Goal()])
    before = dataset[0]["goal_distance"]
    assert torch.equal(dataset[0]["goal_distance"], before)
    dataset.set_epoch(1)
    assert not torch.equal(dataset[0]["goal_distance"], before)


@pytest.mark.parametrize(
    ("method", "workers"),
    [(None, 0), ("fork", 2), ("fork", 4), ("spawn", 2), ("forkserver", 2), ("forkserver", 4)],
)
def test_workers_never_change_the_batches(work, method, workers):
    work.read(episodes(15, 2, 16))
    store, options = (
        work.store.select(ids=[0, 2]),
        {**OPTIONS, "placement": {"action": "compressed"}},
    )
    pool = {
        "num_workers": workers,
        "multiprocessing_context": method,
        "timeout": 120 * bool(workers),
    }
    dataset = SegmentDataset(store, 3, **options)
    expected = list(DataLoader(dataset, batch_size=4))
    assert_same(list(DataLoader(dataset, batch_size=4, **pool)), expected)

    loader, twin = (SegmentLoader(store, 3, 4, **options) for _ in range(2))
    assert_same(take(loader, 2), take(twin, 2))  # The parent has read, and has a thread.
    assert_same(list(islice(DataLoader(loader, batch_size=None, **pool), 9)), take(twin, 9))


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_share_each_epoch(work, persistent):
    work.read(episodes(15, 16))
    loader, twin = (SegmentLoader(work.store, 3, 4, sampler=Epoch()) for _ in range(2))
    outer = DataLoader(loader, batch_size=None, num_workers=3, persistent_workers=persistent)
    for epoch in range(2):
        loader.set_epoch(epoch)
        assert_same(list(outer), list(twin))


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_pickle_holds_no_data(work, placement):
    rows = 60_000
    steps = np.arange(rows)
    work.save("log.npz", {"obs": np.ones((rows, 4)), "acts": steps, "terminals": steps % 3 == 2})
    work.ingest()
    store = work.store.select(ids=range(0, rows // 3, 2))
    dataset = SegmentDataset(store, 2, placement=placement)
    for each in (dataset, SegmentLoader(store, 2, 8, placement=placement)):
        assert len(pickle.dumps(each)) < 5000
    assert_same(pickle.loads(pickle.dumps(dataset))[777], dataset[777])


def test_what_a_worker_could_not_follow_is_refused(work):
    work.read(episodes(9))
    buffer = ReplayBuffer.from_store(work.store)
    for store, sampler in ((work.store, Prioritized()), (work.store, VisitCount()), (buffer, None)):
        loader = SegmentLoader(store, 2, 2, sampler=sampler)
        batches = iter(DataLoader(loader, batch_size=None, num_workers=1))
        with pytest.raises(rollstore.RollstoreError, match="num_workers=0"):
            next(batches)
        batches._shutdown_workers()  # Left to the garbage collector, this takes five seconds.
    with pytest.raises(rollstore.RollstoreError, match="sample it with SegmentLoader"):
        SegmentDataset(buffer, 2)


def test_workers_that_are_kept_never_repeat_each_other(work):
    work.read(episodes(900))
    outer = DataLoader(
        SegmentLoader(work.store, 2, 4), None, num_workers=3, persistent_workers=True
    )
    starts = [tuple(batch.start.tolist()) for _ in range(4) for batch in islice(outer, 20)]
    assert len(set(starts)) == 80


def test_a_dataset_s_transform_may_give_any_tree(work):
    work.read(episodes(9))
    dataset = SegmentDataset(work.store, 1, transform=lambda batch: {"x": batch["action"][:, 0]})
    assert next(iter(DataLoader(dataset, batch_size=3)))["x"].tolist() == [1, 2, 3]
