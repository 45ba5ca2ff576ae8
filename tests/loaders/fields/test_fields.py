from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rollstore
from rollstore.loaders import Goal, NStep, ReplayBuffer, ReturnToGo, SegmentLoader, Sweep
from tests.loaders.reference import (
    PLACEMENTS,
    addresses_of,
    allowed_starts,
    assert_distribution,
    assert_same,
    naive,
)
from tests.support import assert_identical, episode, episodes, flat

pytestmark = pytest.mark.filterwarnings("ignore:.*too short")

N, DISCOUNT = 3, 0.5  # Sums of these powers are exact, so they compare bit for bit.
FIELDS = [
    *("observation", "action", "terminated", "next_observation", "timestep", "is_first"),
    *(ReturnToGo(DISCOUNT), NStep(N, DISCOUNT), Goal("final")),
]


def expected_fields(piece):
    """Each field for steps 0 to T-1, and where it is known."""
    rewards, seen = piece["rewards"], piece["observations"]
    size, last = len(rewards), len(seen) - 1
    steps = np.arange(size)
    taken = np.minimum(N, size - steps)

    def total(ahead):
        return sum(reward * DISCOUNT**k for k, reward in enumerate(ahead))

    def later(at):
        return seen[np.minimum(at, last)], at <= last

    ends = (steps + taken == size) & piece["terminated"][-1]
    return {
        "observation": (seen[:size], None),
        "action": (piece["actions"], None),
        "terminated": (piece["terminated"], None),
        "next_observation": later(steps + 1),
        "timestep": (steps, None),
        "is_first": (steps == 0, None),
        "return_to_go": (np.array([total(rewards[t:]) for t in steps]), None),
        "n_step_return": (np.array([total(rewards[t : t + N]) for t in steps]), None),
        "n_step_discount": (np.where(ends, 0, DISCOUNT**taken), None),
        "n_step_observation": later(steps + taken),
        "goal_observation": (seen[[last] * size], steps < last),
        "goal_distance": (last - steps, steps < last),
    }


OFFSETS = st.one_of(
    st.integers(-3, 5),
    st.lists(st.integers(-4, 9), min_size=1, max_size=3),
    st.builds(lambda first, n: range(first, first + n), st.integers(-4, 4), st.integers(1, 6)),
    st.just(np.arange(3)[:, None] + np.arange(-1, 1)),
)
EPISODES = st.lists(
    st.tuples(st.integers(1, 9), st.sampled_from(["terminated", "truncated"])),
    min_size=1,
    max_size=3,
)


@given(
    commits=st.lists(st.tuples(EPISODES, st.booleans()), min_size=1, max_size=3),
    length=st.integers(1, 12),
    fill=st.sampled_from(["zeros", "edge"]),
    offsets=st.dictionaries(st.sampled_from(list(expected_fields(episode(0, 1)))), OFFSETS),
    data=st.data(),
)
def test_batches_equal_a_naive_reference(fresh, commits, length, fill, offsets, data):
    work, pieces = fresh(), []
    for listed, finals in commits:
        new = [episode(number, *spec) for number, spec in enumerate(listed, len(pieces))]
        for piece in new:
            piece["rewards"] = piece["rewards"] + np.arange(len(piece["rewards"]))
            piece["observations"] = piece["observations"][: None if finals else -1]
        work.save(f"{len(pieces)}.pkl", new)
        work.ingest('[read]\nlayout = "episodes"')
        pieces += new
    ids = sorted(data.draw(st.sets(st.integers(0, len(pieces) - 1), min_size=1)))
    store, sides = work.store.select(ids=ids), st.integers(0, length - 1)
    pad = data.draw(st.sampled_from(["none", "before", "after", "both"]) | st.tuples(sides, sides))
    starts = {i: allowed_starts(len(pieces[i]["actions"]), length, pad) for i in ids}
    options = {"pad": pad, "fill": fill, "fields": FIELDS, "offsets": offsets}
    if not any(starts.values()):
        with pytest.raises(rollstore.RollstoreError, match="No episode is long enough"):
            SegmentLoader(store, length, 12, **options)
        return

    loader = SegmentLoader(store, length, 12, **options)
    assert loader.skipped == sum(not allowed for allowed in starts.values())
    batch = next(loader)
    for placement in PLACEMENTS:
        assert_same(next(SegmentLoader(store, length, 12, placement=placement, **options)), batch)
    assert_same(next(SegmentLoader(ReplayBuffer.from_store(store), length, 12, **options)), batch)
    for row, (i, start) in enumerate(addresses_of(batch)):
        assert start in starts[i]
        real = naive(pieces[i]["actions"], start + np.arange(length), fill)[1]
        assert_identical(batch.mask[row].numpy(), real)
        for name, (values, known) in expected_fields(pieces[i]).items():
            steps = start + np.asarray(offsets.get(name, range(length)))
            values, mask = naive(values, steps, "zeros" if name == "is_first" else fill, known)
            assert_identical(batch[name][row].numpy(), values)
            assert_identical(batch.masks[name][row].numpy(), mask)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_segments_cross_chunks_and_shards(work, monkeypatch, placement):
    monkeypatch.setattr("rollstore.storage.parts.zarr_array.CHUNK_BYTES", 256)
    monkeypatch.setattr("rollstore.storage.parts.zarr_array.SHARD_BYTES", 1024)
    work.read(episodes(300, 70, 500))
    fields = ["action", "next_observation"]
    batch = next(SegmentLoader(work.store, 70, 64, fields=fields, pad="both", placement=placement))
    steps = 1000 * batch.episode[:, None] + batch.start[:, None] + torch.arange(70)
    assert torch.equal(batch["action"], (steps + 1) * batch.mask)
    assert torch.equal(batch["next_observation"][..., 0], (steps + 1.5) * batch.mask)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_dtypes_are_not_changed(work, placement):
    log = {
        "obs": np.full((4, 2, 2, 3), 255, np.uint8),
        "acts": np.full(4, 16777217),
        "rews": np.ones(4, "f2"),
        "depth": np.full(4, 65535, np.uint16),
    }
    work.read(log)
    batch = next(SegmentLoader([work.store] * 2, 2, 3, placement=placement))
    assert_identical(batch["observation"].numpy(), np.full((3, 2, 2, 2, 3), 255, np.uint8))
    assert_identical(batch["action"].numpy(), np.full((3, 2), 16777217))
    assert_identical(batch["reward"].numpy(), np.ones((3, 2), "f2"))
    assert_identical(batch["depth"].numpy(), np.full((3, 2), 65535, np.uint16))


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_log_s_own_next_values_are_served_beside_derived_ones(work, placement):
    odd = flat([episode(1, 3)], twin=True)
    odd["next_observations"] += 0.25
    work.save("a.pkl", episodes(3))
    work.read(odd, '[cut]\nnext_observation = "keep"', name="b.npz")
    assert "next_observation" in work.store.select(ids=[1]).fields
    fields = ["next_observation", NStep(2, 0.5), Goal("final")]
    loader = SegmentLoader(work.store, 3, 2, fields=fields, sampler=Sweep(), placement=placement)
    batch = next(loader)
    own = [1001.75, 1002.75, 1003.75]
    assert batch["next_observation"][..., 0].tolist() == [[1.5, 2.5, 3.5], own]
    assert batch["n_step_observation"][..., 0].tolist() == [[2.5, 3.5, 3.5], [*own[1:], own[2]]]
    assert batch["goal_observation"][..., 0].tolist() == [[3.5] * 3, [own[2]] * 3]
    assert batch["n_step_return"].tolist() == [[1.5, 1.5, 1], [3, 3, 2]]


def test_whole_episodes_are_padded_to_the_longest_of_their_batch(work):
    work.read(episodes(2, 4, 3))
    first, second = SegmentLoader(work.store, None, 2, sampler=Sweep(), fields=["action"])
    assert first["action"].tolist() == [[1, 2, 0, 0], [1001, 1002, 1003, 1004]]
    assert first.mask.sum(1).tolist() == [2, 4]
    assert second["action"].tolist() == [[2001, 2002, 2003]]


def test_single_steps_lose_their_time_axis_on_request(work):
    work.read(episodes(5))
    fields, offsets = ["observation", "action", "next_observation"], {"observation": [-1, 0]}
    batch = next(SegmentLoader(work.store, 1, 7, fields=fields, offsets=offsets)).squeeze()
    assert [tuple(batch[name].shape) for name in fields] == [(7, 2, 2), (7,), (7, 2)]
    assert [tuple(batch.masks[name].shape) for name in fields] == [(7, 2), (7,), (7,)]
    assert torch.equal(batch["action"], batch.start + 1)


def test_groups_stand_for_their_nested_fields(work):
    piece = episode(0, 4)
    seen = piece.pop("observations")
    work.read([{**piece, "observations": {"arm": seen, "eye": seen * 2}}])
    loader = SegmentLoader(
        work.store,
        2,
        3,
        fields=["observation", "next_observation", Goal(name="aim")],
        offsets={"observation": [0], "observation.eye": [0, 1, 2]},
        placement={"observation": "compressed", "observation.arm": "device"},
    )
    batch = next(loader)
    assert loader.placement == {"observation.arm": "device", "observation.eye": "compressed"}
    assert {name: values.shape[1] for name, values in batch.items()} == {
        "observation.arm": 1,
        "observation.eye": 3,
        "next_observation.arm": 2,
        "next_observation.eye": 2,
        "aim_observation.arm": 2,
        "aim_observation.eye": 2,
        "aim_distance": 2,
    }
    assert torch.equal(batch["aim_observation.eye"], 2 * batch["aim_observation.arm"])


@pytest.mark.parametrize(
    ("goal", "chances"),
    [
        (Goal("future"), lambda left: [1] * left),
        (
            Goal("geometric", discount=0.7),
            lambda left: [0.3 * 0.7**k for k in range(left - 1)] + [0.7 ** (left - 1)],
        ),
        (Goal("geometric", discount=0), lambda left: [1]),
        (Goal("geometric", discount=1), lambda left: [0] * (left - 1) + [1]),
    ],
)
def test_goals_follow_their_distribution(work, goal, chances):
    work.read(episodes(5, 5))
    draws = []
    for batch in islice(SegmentLoader(work.store, 5, 500, fields=["observation", goal]), 10):
        ahead = batch["goal_observation"][..., 0] - batch["observation"][..., 0]
        assert torch.equal(ahead, batch["goal_distance"].float())
        draws += batch["goal_distance"].tolist()
    for step, distances in enumerate(zip(*draws, strict=True)):
        assert_distribution(distances, dict(enumerate(chances(5 - step), 1)))


@given(
    lengths=st.lists(st.integers(1, 70), min_size=1, max_size=4),
    n=st.integers(1, 80),
    discount=st.sampled_from([0, 0.9, 1]),
)
def test_returns_are_summed_for_each_agent_over_any_horizon(lengths, n, discount):
    buffer, rng = ReplayBuffer(), np.random.default_rng(0)
    rewards = [rng.integers(-5, 5, (size, 2)) for size in lengths]
    for each in rewards:
        buffer.add({"reward": each})
    fields = [ReturnToGo(discount), NStep(n, discount, fields=[])]
    batch = next(SegmentLoader(buffer, None, 4, fields=fields, sampler=Sweep()))
    for name, most in {"return_to_go": 70, "n_step_return": n}.items():
        for row, each in enumerate(rewards):
            ahead = (each[t : t + most] for t in range(len(each)))
            expected = [float(discount) ** np.arange(len(rest)) @ rest for rest in ahead]
            np.testing.assert_allclose(batch[name][row, : len(each)], expected, 1e-6, 1e-6)


def test_the_default_fields_are_the_numeric_ones_that_all_episodes_have(work):
    first, second = ({**one, "note": ["a", "b"]} for one in episodes(2, 2))
    work.read([{**first, "value": np.ones(2)}, second])
    common = ["action", "observation", "reward", "terminated", "truncated"]
    assert list(next(SegmentLoader(work.store, 1, 1))) == common
    assert list(next(SegmentLoader(work.store.select(ids=[0]), 1, 1))) == [*common, "value"]
    for field, words in {"next_note": "is text", "value": "not the same in every episode"}.items():
        with pytest.raises(rollstore.RollstoreError, match=words):
            SegmentLoader(work.store, 1, 1, fields=[field])


def test_a_stored_field_comes_before_a_derived_one_of_its_name(work):
    work.read([{**episode(0, 2), "return_to_go": np.array([7.0, 8.0])}])
    batch = next(SegmentLoader(work.store, 2, 1, fields=["return_to_go", ReturnToGo(name="ours")]))
    assert (batch["return_to_go"].tolist(), batch["ours"].tolist()) == ([[7, 8]], [[2, 1]])
    with pytest.raises(rollstore.RollstoreError, match="Two fields are called 'return_to_go'"):
        SegmentLoader(work.store, 2, 1, fields=["return_to_go", ReturnToGo()])


def test_a_return_needs_a_reward(work):
    work.read(flat(episodes(3), without=["rewards"]))
    with pytest.raises(rollstore.RollstoreError, match="needs a field 'reward'"):
        SegmentLoader(work.store, 1, 1, fields=["return_to_go"])
