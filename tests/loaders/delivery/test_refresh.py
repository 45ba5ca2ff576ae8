import shutil

import pyarrow.compute as pc
import pytest
import torch

import rollstore
from rollstore.loaders import ByEpisode, Epoch, Prioritized, ReplayBuffer, SegmentLoader, VisitCount
from tests.collecting.test_writer import named
from tests.loaders.reference import (
    PLACEMENTS,
    SAMPLERS,
    addresses,
    addresses_of,
    assert_distribution,
    assert_same,
    name_of,
    take,
)
from tests.support import flip_bit


def write(work, *lengths, **options):
    first = work.store._snapshot.manifest.next_episode_id if work.path.exists() else 0
    with rollstore.writer(work.path, **options) as writer:
        for number, length in enumerate(lengths, first):
            writer.add(named(number, length))


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_refresh_serves_the_newest_version_and_decodes_only_new_parts(work, placement):
    write(work, 4, 5)
    options = {"fields": ["next_observation", "return_to_go"], "placement": placement}
    loader = SegmentLoader(work.store, 2, 64, prefetch=2, **options)
    next(loader)
    assert not loader.refresh()
    [old_part] = (work.path / "parts").iterdir()
    write(work, 6, max_episodes=2)
    fresh = SegmentLoader(work.store, 2, 64, **options | {"placement": "compressed"})
    expected = take(fresh, 3)[1:]
    if placement != "compressed":
        shutil.rmtree(old_part)
    assert loader.refresh()
    assert loader.store.version == 2
    assert_same(take(loader, 2), expected)
    assert set(expected[0].episode.tolist()) == {1, 2}


def test_a_refresh_makes_the_same_selection(work):
    write(work, *range(2, 30))
    choices = [
        lambda store: store.select(split="train").select(where=pc.field("length") > 9),
        lambda store: store.select(fraction=0.3, seed=2),
    ]
    named_ids = work.store.select(ids=[0, 20])
    loader = SegmentLoader([*(choose(work.store) for choose in choices), named_ids], 1, 4)
    write(work, *range(2, 30), max_episodes=50)
    loader.refresh()
    expected = [*(choose(work.store) for choose in choices), work.store.select(ids=[20])]
    assert [each.episodes for each in loader.store] == [each.episodes for each in expected]


def test_priorities_stay_with_their_episodes(work):
    write(work, 1, 2, 1)
    loader = SegmentLoader(work.store, 1, 500, sampler=Prioritized(1))
    loader.update_priorities([0, 1, 1, 2], [0, 0, 1, 0], [7, 2, 0, 3])
    write(work, 1, max_episodes=3)
    loader.refresh()
    assert_distribution(addresses(loader, 30), {(1, 0): 2, (2, 0): 3, (3, 0): 7})


def test_visits_stay_with_their_episodes(work):
    write(work, 2, 2)
    loader = SegmentLoader(work.store, 1, 2, sampler=VisitCount(0))
    take(loader, 6)
    write(work, 2, max_episodes=2)
    loader.refresh()
    assert [set(batch.episode.tolist()) for batch in take(loader, 3)] == [{2}] * 3
    assert sorted(addresses(loader, 2)) == [(1, 0), (1, 1), (2, 0), (2, 1)]


def test_an_epoch_under_way_ends_on_the_episodes_that_it_began_with(work):
    write(work, 3, 3)
    loader = SegmentLoader(work.store, 1, 2, sampler=Epoch(), prefetch=2)
    epoch = iter(loader)
    begun = addresses_of(next(epoch))
    write(work, 2)
    loader.refresh()
    assert sorted(begun + addresses(epoch)) == [(i, t) for i in (0, 1) for t in range(3)]
    assert (len(loader), len(set(addresses(loader)))) == (4, 8)


@pytest.mark.parametrize("sampler", SAMPLERS, ids=name_of)
def test_a_state_that_was_saved_after_a_refresh_resumes_exactly(work, sampler):
    write(work, 9, 7, 8)
    loader = SegmentLoader(work.store, 2, 2, sampler=sampler, prefetch=2)
    take(loader, 2)
    write(work, 5, max_episodes=3)
    loader.refresh()
    resumed = SegmentLoader(work.store, 2, 2, sampler=sampler, prefetch=2)
    resumed.load_state_dict(loader.state_dict())
    assert_same(take(resumed, 20), take(loader, 20))


def test_a_refresh_that_fails_leaves_the_loader_as_it_was(work):
    with rollstore.writer(work.path) as writer:
        writer.add(named(0, 4) | {"value": [1, 2, 3, 4]})
    before = set(work.path.glob("parts/*/data/action/c.0"))
    loaders = {
        "not all the new episodes": SegmentLoader(work.store, 2, 8, fields=["action", "value"]),
        "a weight for each": SegmentLoader(
            work.store, 2, 8, fields=["action"], sampler=ByEpisode([1])
        ),
        "fails its checksum": SegmentLoader(
            work.store, 2, 8, fields=["action"], sampler=Prioritized()
        ),
    }
    write(work, 4)
    [shard] = set(work.path.glob("parts/*/data/action/c.0")) - before
    flip_bit(shard, 3)
    for words, loader in loaders.items():
        with pytest.raises(rollstore.RollstoreError, match=words):
            loader.refresh()
        batch = next(loader)
        assert torch.equal(batch["action"][:, 0], batch.start + 1)
        assert loader.store.version == 1


def test_only_the_same_store_is_followed(work):
    write(work, 4)
    loader, buffer = SegmentLoader(work.store, 2, 2), ReplayBuffer.from_store(work.store)
    shutil.rmtree(work.path)
    buffer.checkpoint(work.path)
    with pytest.raises(rollstore.RollstoreError, match="has replaced"):
        loader.refresh()
    loader = SegmentLoader(work.store, 2, 2)
    buffer.checkpoint(work.path)
    with pytest.raises(rollstore.RollstoreError, match="a buffer's checkpoints"):
        loader.refresh()
