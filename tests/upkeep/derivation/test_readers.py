"""Loaders, statistics and the cache follow a derivation, and never mix it with logged values."""

import pickle

import pyarrow.compute as pc
import pytest

import rollstore
from rollstore import upkeep
from rollstore.loaders import Normalizer, NStep, ReplayBuffer, SegmentDataset, SegmentLoader
from tests.loaders.reference import PLACEMENTS
from tests.support import episodes
from tests.upkeep.derivation.functions import relabel, value

FIELDS = ["action", "reward", "return_to_go", NStep(2, 1.0)]


def assert_serves(loader, reward_of):
    """For whole episodes of two steps."""
    batch = next(loader)
    reward = reward_of(batch["action"]).double()
    assert batch["reward"].tolist() == reward.tolist()
    for name in ("return_to_go", "n_step_return"):
        assert batch[name][:, 0].tolist() == reward.sum(1).tolist()
    return set(batch.episode.tolist())


def logged(action):
    return action // 1000 + 1


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_refresh_and_the_statistics_follow_a_name_that_is_used_again(work, placement):
    work.read(episodes(2, 2))
    loader = SegmentLoader(work.store, 2, 32, fields=FIELDS, placement=placement)

    def check(reward_of, least):
        loader.refresh()
        assert_serves(loader, reward_of)
        assert work.store.statistics("reward").min == least

    check(logged, 1)
    upkeep.derive(work.path, relabel, name="r")
    check(lambda action: -action, -1002)
    upkeep.rollback(work.path, 1)
    upkeep.derive(work.path, lambda e: {"reward": e["action"] * 3}, name="r")
    check(lambda action: 3 * action, 3)
    assert_serves(pickle.loads(pickle.dumps(loader)), lambda action: 3 * action)
    upkeep.rollback(work.path, 1)
    check(logged, 1)


def test_the_cache_decodes_only_the_new_columns(work, cache):
    work.read(episodes(2, 2))

    def cached():
        SegmentLoader(work.store, 2, 2, placement="mmap")
        return sum(path.stat().st_size for path in cache.rglob("*.bin"))

    before = cached()
    upkeep.derive(work.path, relabel, name="r")
    assert cached() == before + 4 * 8


WAITS = "the derivation 'r', which has not yet run on 1 of these"


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_refresh_refuses_episodes_that_wait_unless_the_selection_leaves_them_out(work, placement):
    work.read(episodes(2, 2))
    upkeep.derive(work.path, relabel, name="r")
    options = {"fields": FIELDS, "placement": placement}
    every = SegmentLoader(work.store, 2, 64, **options)
    done = SegmentLoader(work.store.select(where=pc.field("derived.r")), 2, 64, **options)
    work.read(episodes(2, first=2), name="more.pkl")
    with pytest.raises(rollstore.RollstoreError, match=WAITS):
        every.refresh()
    assert done.refresh()
    assert [assert_serves(each, lambda a: -a) for each in (every, done)] == [{0, 1}] * 2
    upkeep.derive(work.path, relabel, name="r")
    assert [every.refresh(), done.refresh()] == [True, True]
    assert [assert_serves(each, lambda a: -a) for each in (every, done)] == [{0, 1, 2}] * 2


@pytest.mark.parametrize(
    "reader",
    [
        lambda store: SegmentLoader(store, 1, 1),
        lambda store: SegmentLoader(store, 1, 1, fields="return_to_go"),
        lambda store: SegmentLoader(store, 1, 1, fields=[NStep(2, 0.9)]),
        lambda store: SegmentLoader(store, 1, 1, fields=["value"]),
        lambda store: SegmentLoader(store.select(ids=[1]), 1, 1, fields=["next_reward"]),
        lambda store: SegmentDataset(store, 1),
        lambda store: Normalizer(store, ["reward"]),
        lambda store: store.statistics("value"),
        lambda store: ReplayBuffer.from_store(store),
    ],
)
def test_nothing_reads_a_derived_field_from_episodes_that_wait(work, reader):
    work.read(episodes(2))
    upkeep.derive(work.path, lambda e: relabel(e) | value(e), name="r")
    work.read(episodes(2, 2))
    with pytest.raises(rollstore.RollstoreError, match=WAITS):
        reader(work.store)
    assert next(SegmentLoader(work.store, 1, 1, fields=["action"])).mask.all()


def test_a_list_that_mixes_derived_rewards_with_logged_ones_warns(work):
    work.read(episodes(2))
    raw = work.store
    upkeep.derive(work.path, relabel, name="r")
    for other in (raw, ReplayBuffer.from_store(raw)):
        with pytest.warns(UserWarning, match="mix 'reward' from the derivation 'r' and from"):
            SegmentLoader([work.store, other], 1, 2)
