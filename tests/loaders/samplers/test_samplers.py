import math
from collections import Counter
from itertools import islice, pairwise, permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rollstore
from rollstore.loaders import (
    ByEpisode,
    Epoch,
    Lanes,
    Mixture,
    Prioritized,
    Recency,
    ReplayBuffer,
    SegmentLoader,
    Sweep,
    Uniform,
    VisitCount,
)
from rollstore.loaders.samplers.base import Space
from rollstore.loaders.samplers.population import Population
from rollstore.loaders.samplers.shuffle import shuffled
from rollstore.loaders.samplers.window import Window
from tests.loaders.reference import (
    SAMPLERS,
    addresses,
    addresses_of,
    allowed_starts,
    assert_distribution,
    name_of,
    take,
)
from tests.support import episodes

pytestmark = pytest.mark.filterwarnings("ignore:.*too short")
RANDOM = [sampler for sampler in SAMPLERS if not sampler.tiles]


def held(*lengths):
    """Samplers see only lengths, so a buffer serves as well as a store, and is made sooner."""
    buffer = ReplayBuffer()
    for number, length in enumerate(lengths):
        buffer.add({"action": 1000 * number + np.arange(length)})
    return buffer


def space(lengths, batch_size, seed=0):
    lengths = np.array(lengths)
    population = Population(np.arange(len(lengths)), lengths, 0 * lengths, 1)
    return Space(population, Window(1), batch_size, seed)


def by_window(weights, lengths, length=3, pad="none"):
    starts = [allowed_starts(size, length, pad) for size in lengths]
    return {(i, s): w / len(starts[i]) for i, w in enumerate(weights) for s in starts[i]}


@pytest.mark.parametrize("pad", ["none", "before", "after", "both", (1, 0)])
@pytest.mark.parametrize("lengths", [[5, 3], [2, 1, 3, 3, 1]])
def test_every_window_is_equally_likely(work, lengths, pad):
    work.read(episodes(*lengths))
    windows = {(i, s): 1 for i, size in enumerate(lengths) for s in allowed_starts(size, 3, pad)}
    assert_distribution(addresses(SegmentLoader(work.store, 3, 500, pad=pad), 80), windows)


@pytest.mark.parametrize("sampler", RANDOM, ids=name_of)
def test_short_episodes_are_never_drawn_whatever_their_priority(work, sampler):
    work.read(episodes(*(lengths := [2, 1, 3, 3, 1])))
    loader = SegmentLoader(work.store, 3, 2, sampler=sampler)
    if isinstance(sampler, Prioritized):
        assert loader.update_priorities(range(5), np.subtract(lengths, 1), 1e9) == 0
    assert {a for batch in take(loader, 100) for a in addresses_of(batch)} == {(2, 0), (3, 0)}


@pytest.mark.parametrize("sampler", [s for s in SAMPLERS if s != Sweep()], ids=name_of)
def test_draws_depend_on_the_seed_and_on_no_global_generator(sampler):
    buffer = held(*range(30, 60))

    def drawn(seed):
        loader = SegmentLoader(buffer, 4, 8, seed=seed, sampler=sampler)
        return [tuple(addresses_of(batch)) for batch in take(loader, 20)]

    first, before = drawn(1), torch.get_rng_state()
    assert drawn(1) == first != drawn(2)
    assert torch.equal(before, torch.get_rng_state())
    assert len(set(first)) == 20


@pytest.mark.parametrize("sampler", SAMPLERS[:7], ids=name_of)
def test_any_batch_can_be_reached_at_once(sampler):
    in_order = sampler.bind(space([9000] * 20, 64))
    last = [in_order.draw(1, batch) for batch in range(300)][-1]
    assert np.array_equal(sampler.bind(space([9000] * 20, 64)).draw(1, 299)[:2], last[:2])


@pytest.mark.parametrize("sampler", SAMPLERS[:5], ids=name_of)
def test_billions_of_windows_are_all_reachable(sampler):
    drawn = sampler.bind(space([2**33, 2**33], 4096)).draw(0, 0)
    assert set(drawn.episode) == {0, 1}
    assert 2**32 < drawn.start.max() < 2**33
    assert 0.45 < np.mean(drawn.start % 2) < 0.55


@pytest.mark.parametrize("sampler", [Prioritized(), VisitCount()], ids=name_of)
def test_a_tree_reaches_more_windows_than_float32_can_count(sampler):
    drawn = sampler.bind(space([2**24 + 2**20], 4096)).draw(0, 0)
    assert 0.04 < np.mean(drawn.start > 2**24) < 0.08
    assert 0.35 < np.mean(drawn.start[drawn.start > 2**24] % 2) < 0.65


@pytest.mark.parametrize(
    ("weights", "expected"),
    [("uniform", [1, 1, 1, 1]), ("length", [3, 2, 8, 5]), ([0.5, 9, 0, 2], [0.5, 9, 0, 2])],
)
def test_episodes_are_drawn_by_their_weight(weights, expected):
    loader = SegmentLoader(held(3, 2, 8, 5), 3, 500, sampler=ByEpisode(weights))
    assert_distribution(addresses(loader, 60), by_window(expected, [3, 2, 8, 5]))


@pytest.mark.parametrize("pad", ["none", "before", "both"])
def test_a_window_laid_around_a_step_is_pushed_back_inside(pad):
    allowed = allowed_starts(6, 3, pad)
    starts = (np.clip(t - back, allowed[0], allowed[-1]) for t in range(6) for back in range(3))
    loader = SegmentLoader(held(6), 3, 500, pad=pad, sampler=ByEpisode(around_step=True))
    assert_distribution(addresses(loader, 60), Counter((0, int(start)) for start in starts))


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ([3, 4, 3, 5, 3, 3, 4, 3], [1 / 2, 1 / 2, 3 / 2, 3 / 2, 5 / 4, 5 / 4, 5 / 4, 5 / 4]),
        ([3, 1, 4, 3], [1, 0, 3, 5]),
        ([3, 9], [3, 9]),
    ],
)
def test_recency_shares_each_weight_within_its_bucket(lengths, expected):
    loader = SegmentLoader(held(*lengths), 3, 500, sampler=Recency([0.1, 0.3, 0.5]))
    assert_distribution(addresses(loader, 60), by_window(expected, lengths))


def test_a_mixture_draws_each_store_by_its_weight_and_says_which(work, fresh):
    work.read(episodes(3, 4, 6))
    (other := fresh()).read(episodes(5, first=7))
    stores = [work.store.select(ids=[1, 2]), other.store, work.store.select(ids=[0])]
    draws = []
    for batch in islice(SegmentLoader(stores, 3, 500, sampler=Mixture([1, 3, 0])), 40):
        number = batch.episode + 7 * batch.source
        assert torch.equal(batch["action"][:, 0], 1000 * number + batch.start + 1)
        draws += zip(batch.source.tolist(), addresses_of(batch), strict=True)
    ours = {(0, (i, start)): 1 / 6 for i, count in {1: 2, 2: 4}.items() for start in range(count)}
    assert_distribution(draws, ours | {(1, (0, start)): 1 for start in range(3)})
    assert len(addresses(SegmentLoader(stores, 3, 4, sampler=Epoch()))) == 6 + 3 + 1


def test_an_epoch_serves_every_window_once_in_a_new_order():
    loader = SegmentLoader(held(9, 2, 20), 3, 4, sampler=Epoch())
    windows = [(0, s) for s in range(7)] + [(2, s) for s in range(18)]
    first, second = addresses(loader), addresses(loader)
    assert sorted(first) == sorted(second) == windows
    assert len({tuple(first), tuple(second), tuple(windows)}) == 3
    assert (len(loader), loader.epoch) == (7, 2)
    loader.set_epoch(1)
    assert addresses(loader) == second
    assert addresses(SegmentLoader(held(9, 2, 20), 3, 4, sampler=Epoch(shuffle=False))) == windows
    whole = SegmentLoader(held(9, 2, 20), 3, 4, sampler=Epoch(drop_last=True))
    assert (len(whole), addresses(whole)) == (6, first[:24])


def test_a_loop_that_was_left_early_starts_afresh_and_next_goes_on():
    loader = SegmentLoader(held(10), 2, 2, sampler=Sweep())
    assert addresses(loader, 1) == addresses(loader, 1) == [(0, 0), (0, 2)]
    assert [batch.start.tolist() for batch in take(loader, 3)] == [[4, 6], [8], [0, 2]]


@pytest.mark.parametrize("total", [1, 2, 2**14, 2**14 + 1, 2**16, 100_003])
def test_a_shuffle_is_a_permutation(total):
    assert np.array_equal(np.sort(shuffled(np.arange(total), total, 0, 0)), np.arange(total))


def test_shuffles_are_even():
    orders = [tuple(shuffled(np.arange(3), 3, 0, epoch).tolist()) for epoch in range(1200)]
    assert_distribution(orders, dict.fromkeys(permutations(range(3)), 1))
    tenths = shuffled(np.arange(50_000), 10**6, 0, 0) // 10**5
    pairs = {(a, b): 1 for a in range(10) for b in range(10)}
    assert_distribution(list(pairwise(tenths.tolist())), pairs)


def test_a_sweep_tiles_each_episode_in_order():
    loader = SegmentLoader(held(7, 2, 3), 3, 2, sampler=Sweep())
    assert (len(loader), loader.skipped) == (3, 0)
    assert addresses(loader) == [(0, 0), (0, 3), (0, 6), (1, 0), (2, 0)]
    steps = torch.cat([batch["action"][batch.mask] for batch in loader])
    assert steps.tolist() == [*range(7), 1000, 1001, 2000, 2001, 2002]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=9), st.integers(1, 8), st.integers(1, 5))
def test_lanes_carry_on_and_serve_every_step_once(lengths, length, lanes):
    batches = list(SegmentLoader(held(*lengths), length, lanes, sampler=Lanes()))
    served, last_begun, first_dry = [], 0, len(batches)
    for lane in range(lanes):
        steps = torch.cat([batch["action"][lane][batch.mask[lane]] for batch in batches]).tolist()
        firsts = torch.cat([batch["is_first"][lane][batch.mask[lane]] for batch in batches])
        assert firsts.tolist() == [step % 1000 == 0 for step in steps]
        assert all(after == step + 1 or after % 1000 == 0 for step, after in pairwise(steps))
        served += steps
        for number, batch in enumerate(batches):
            if batch["is_first"][lane, 0]:
                last_begun = max(last_begun, number)
            if batch.episode[lane] == -1:
                first_dry = min(first_dry, number)
                assert not batch.mask[lane].any()
                assert not batch["action"][lane].any()
    assert sorted(served) == [1000 * i + t for i, size in enumerate(lengths) for t in range(size)]
    assert last_begun <= first_dry
    assert batches[-1].mask.any()


def test_lanes_serve_a_long_episode_to_its_end(work):
    work.read(episodes(2, 100))
    loader = SegmentLoader(work.store, 8, 2, sampler=Lanes())
    for _ in range(2):
        steps = torch.cat([batch["action"][batch.mask] for batch in loader])
        assert sorted(steps.tolist()) == [1, 2, *range(1001, 1101)]


@pytest.mark.parametrize("temperature", [0.7, math.inf])
def test_visit_counts_set_the_chances_without_repeats(temperature):
    visits = np.array([0.0, 1, 2, 0] + [np.inf] * 28)
    draws, seen = VisitCount(temperature).bind(space([4], 2)), []
    for _ in range(4000):
        state = draws.state()
        draws.load(state | {"windows": state["windows"] | {"values": visits.copy()}})
        seen.append(tuple(draws.draw(0, 0).start.tolist()))
        assert (draws.episode_values.values[:4] - visits[:4]).tolist() == [
            i in seen[-1] for i in range(4)
        ]
    w = np.exp(-visits[:4] / temperature)
    pairs = {(a, b): w[a] * w[b] / (w.sum() - w[a]) for a, b in permutations(range(4), 2)}
    assert_distribution(seen, pairs)


def test_a_cold_sampler_visits_all_windows_before_any_again():
    loader, seen = SegmentLoader(held(700, 400), 1, 90, sampler=VisitCount(0)), Counter()
    for batch in take(loader, 40):
        assert len(set(addresses_of(batch))) == 90
        seen.update(addresses_of(batch))
        assert max(seen.values()) - min(seen.values()) * (len(seen) == 1100) <= 1


def test_priorities_set_the_chances_and_the_weights():
    loader = SegmentLoader(held(3, 1200, 4), 3, 500, sampler=Prioritized(0.5, 0.4), pad=(1, 0))
    loader.update_priorities([1] * 1199, range(-1, 1198), 0)
    priorities = {(0, -1): 4, (0, 0): 0, (1, 1100): 9, (2, -1): 0.25, (2, 0): 1, (2, 1): 16}
    episode, start = torch.tensor(list(priorities)).T
    errors = torch.tensor(list(priorities.values()), requires_grad=True)
    assert loader.update_priorities(episode, start, errors[:, None]) == 6
    assert_distribution(addresses(loader, 60), {k: p**0.5 for k, p in priorities.items()})
    batch = next(loader)
    expected = [(priorities[address] / 0.25) ** (-0.5 * 0.4) for address in addresses_of(batch)]
    torch.testing.assert_close(batch.weight, torch.tensor(expected))


def test_beta_rises_to_one():
    loader = SegmentLoader(held(2), 1, 64, sampler=Prioritized(1, 0, anneal=2))
    loader.update_priorities([0], [0], [4])
    assert [batch.weight.min().item() for batch in take(loader, 4)] == [1, 0.5, 0.25, 0.25]


def test_priorities_go_by_id_and_by_store(work):
    work.read(episodes(*[2] * 11))
    chosen = work.store.select(ids=[0, 2, 10])
    loader = SegmentLoader([chosen, chosen], 2, 300, sampler=Prioritized(1))
    with pytest.raises(rollstore.RollstoreError, match=r"source=batch\.source"):
        loader.update_priorities([10], [0], [5])
    assert loader.update_priorities([10, 1], [0, 0], [5, 99], source=[1, 1]) == 1
    draws = []
    for batch in take(loader, 40):
        assert torch.equal(batch["action"][:, 0], 1000 * batch.episode + 1)
        draws += zip(batch.source.tolist(), batch.episode.tolist(), strict=True)
    assert_distribution(draws, {(s, i): 1 for s in (0, 1) for i in (0, 2, 10)} | {(1, 10): 5})


@pytest.mark.parametrize(
    ("priority", "words"),
    [
        ([1, math.nan], "finite and not negative"),
        ([1, -1], "finite and not negative"),
        ([[1, 2], [3, 4]], "one of each for a segment"),
    ],
)
def test_bad_priorities_change_nothing(priority, words):
    loader = SegmentLoader(held(2), 1, 64, sampler=Prioritized())
    with pytest.raises(rollstore.RollstoreError, match=words):
        loader.update_priorities([0, 0], [0, 1], priority)
    assert next(loader).weight.tolist() == [1] * 64


def test_priorities_need_their_sampler_and_one_above_zero():
    with pytest.raises(rollstore.RollstoreError, match="Prioritized"):
        SegmentLoader(held(2), 1, 1, sampler=Uniform()).update_priorities([0], [0], [1])
    loader = SegmentLoader(held(2), 1, 1, sampler=Prioritized())
    loader.update_priorities([0, 0], [0, 1], 0)
    with pytest.raises(rollstore.RollstoreError, match="Every window has priority 0"):
        next(loader)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ByEpisode("size"), "'length'"),
        (lambda: ByEpisode([0, 0]), "not all zero"),
        (lambda: ByEpisode([1]), "1 weights for 2 episodes"),
        (lambda: ByEpisode([1, 0]), "long enough has weight 0"),
        (lambda: Recency([1, -1]), "none negative"),
        (lambda: Recency([]), "list of finite numbers"),
        (lambda: Mixture([1, 1]), "list of stores"),
        (lambda: Epoch(drop_last=True), "too few for one batch"),
        (lambda: VisitCount(), "3 windows for a batch of 4"),
        (lambda: VisitCount(-1), "temperature must be"),
        (lambda: Prioritized(beta=2), "beta must be"),
    ],
)
def test_a_bad_sampler_fails_when_the_loader_is_built(work, make, words):
    work.read(episodes(2, 5))
    with pytest.raises(rollstore.RollstoreError, match=words):
        SegmentLoader(work.store, 3, 4, sampler=make())
