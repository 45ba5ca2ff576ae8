import pickle
from functools import partial, wraps

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import rollstore
from rollstore.loaders import Epoch, ReplayBuffer, SegmentDataset, SegmentLoader
from tests.loaders.reference import SAMPLERS, assert_same, name_of, take
from tests.support import episodes


def noisy(batch, generator):
    batch["noise"] = torch.rand(len(batch.episode), 4, generator=generator)
    return batch


class Noisy(nn.Module):
    def forward(self, batch, *, generator):
        return noisy(batch, generator)


def first_draws(batches):
    return [tuple(batch["noise"][0].tolist()) for batch in batches]


@pytest.fixture
def store(work):
    work.read(episodes(5, 6, 7))
    return work.store


@pytest.mark.parametrize("sampler", SAMPLERS, ids=name_of)
def test_augmentation_resumes_exactly_and_ignores_prefetching(store, sampler):
    build = partial(SegmentLoader, store, 2, 4, sampler=sampler, transform=noisy)
    expected = take(build(prefetch=0), 12)
    assert len(set(first_draws(expected))) == 12
    for stop in range(6):
        take(loader := build(prefetch=3), stop)
        resumed = build(prefetch=stop % 2)
        resumed.load_state_dict(loader.state_dict())
        for other in (pickle.loads(pickle.dumps(loader)), resumed, loader):
            assert_same(take(other, 12 - stop), expected[stop:])


def test_ranks_and_seeds_differ_and_one_state_resumes_every_rank(store):
    build = partial(SegmentLoader, store, 2, 2, transform=noisy, world_size=2)
    before = torch.get_rng_state()
    runs = [take(build(rank=rank, seed=seed), 5) for seed in (0, 1) for rank in (0, 1)]
    assert len({draw for run in runs for draw in first_draws(run)}) == 20
    assert torch.equal(torch.get_rng_state(), before)
    take(first := build(rank=0), 3)
    (second := build(rank=1)).load_state_dict(first.state_dict())
    assert_same(take(second, 2), runs[1][3:])


def test_workers_and_buffers_draw_what_the_loader_does(store):
    build = partial(SegmentLoader, length=2, batch_size=4, sampler=Epoch(), transform=noisy)
    expected = list(build(store))
    assert_same(list(DataLoader(build(store), batch_size=None, num_workers=2)), expected)
    assert_same(list(build(ReplayBuffer.from_store(store))), expected)


def test_a_dataset_s_draws_follow_its_indices_and_epoch(store):
    windows = SegmentDataset(store, 2, transform=noisy)
    first = list(DataLoader(windows, batch_size=4))
    assert_same(list(DataLoader(pickle.loads(pickle.dumps(windows)), batch_size=4)), first)
    windows.set_epoch(1)
    assert len(set(first_draws([*first, *DataLoader(windows, batch_size=4)]))) == 8


@pytest.mark.parametrize("transform", [Noisy(), partial(noisy), torch.no_grad()(noisy)])
def test_modules_and_wrapped_functions_get_the_generator(store, transform):
    found, expected = (SegmentLoader(store, 2, 2, transform=each) for each in (transform, noisy))
    assert_same(next(found), next(expected))


def test_a_transform_that_needs_only_a_batch_gets_only_that(store):
    @wraps(lambda batch, scale: None)
    def decorated(batch):
        return "own"

    for transform in (
        lambda batch, scale="own": scale,
        lambda batch, generator="own": generator,
        partial(lambda batch, generator: generator, generator="own"),
        lambda *given, **named: "own" * (len(given) + len(named)),
        decorated,
    ):
        assert next(SegmentLoader(store, 2, 2, transform=transform)) == "own"
    assert type(next(SegmentLoader(store, 2, 2, transform=dict))) is dict


def test_a_second_argument_of_another_name_is_explained(store):
    with pytest.raises(rollstore.RollstoreError, match=r"\(batch, generator\).*\(batch, rng\)"):
        SegmentLoader(store, 2, 2, transform=lambda batch, rng: batch)
