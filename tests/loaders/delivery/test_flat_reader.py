"""The compiled call gives the very batches of the general path, which a list of one store takes."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rollstore.loaders import Goal, NStep, Prioritized, ReplayBuffer, SegmentLoader, Sweep, Uniform
from tests.loaders.reference import assert_same, take, traces_batches
from tests.support import episode, episodes, flat

pytestmark = pytest.mark.filterwarnings("ignore:.*too short")
DERIVED = st.one_of(
    st.sampled_from(["next_observation", "next_action", "return_to_go", "timestep", "is_first"]),
    st.builds(NStep, st.sampled_from([1, 3, 99]), st.sampled_from([0, 0.9, 1])),
    st.builds(
        Goal,
        st.sampled_from(["final", "future", "geometric"]),
        discount=st.sampled_from([0, 0.7, 1]),
        fields=st.sampled_from(["observation", ("observation", "action")]),
    ),
)
OPTIONS = st.fixed_dictionaries(
    {
        "length": st.sampled_from([1, 4]),
        "pad": st.sampled_from(["none", "both"]),
        "fill": st.sampled_from(["zeros", "edge"]),
        "fields": st.lists(DERIVED, unique_by=lambda each: getattr(each, "name", each)).map(
            lambda derived: ["observation", "action", "terminated", *derived]
        ),
        "shift": st.sampled_from([None, range(-3, 2), [2]]),
        "seed": st.integers(0, 9),
    }
)


def both_ways(source, length, shift, **options):
    fast = SegmentLoader(source, length, 32, **options)
    if shift is not None and fast.ready:
        options["offsets"] = dict.fromkeys(list(next(fast))[::2], shift)
        fast = SegmentLoader(source, length, 32, **options)
    return fast, SegmentLoader([source], length, 32, **options)


def assert_same_next(fast, general):
    found, expected = next(fast), next(general)
    expected.source = None
    assert_same(found.squeeze().squeeze(), expected.squeeze())
    assert_same(found, expected)


@pytest.mark.parametrize("kind", ["with finals", "some finals", "own next values"])
def test_a_store(work, kind):
    pieces = [*episodes(1, 2, 9), episode(3, 6, "truncated"), episode(4, 30)]
    log = flat(pieces, twin=True)
    if kind == "own next values":
        log["next_observations"] = log["next_observations"] + 0.25
    work.save("a.npz", log)
    if kind == "some finals":
        work.save("b.npz", flat(episodes(5, 7, first=5)))
    work.ingest('cut.next_observation = "keep"' if kind == "own next values" else None)
    store = work.store
    assert ("next_observation" in store.fields) == (kind == "own next values")

    @settings(max_examples=40)
    @given(OPTIONS, st.sampled_from([Uniform(), Prioritized()]))
    def compare(options, sampler):
        fast, general = both_ways(store, sampler=sampler, **options)
        assert fast._pipeline.reader.flat is not None
        assert general._pipeline.reader.flat is None
        for _ in range(2):
            assert_same_next(fast, general)

    compare()


@settings(max_examples=40)
@given(OPTIONS, st.booleans(), st.sampled_from([0.5, 1]))
def test_a_buffer_that_changes_between_batches(options, ring, share_with_finals):
    buffer, rng = ReplayBuffer(60, ring=ring), np.random.default_rng(options["seed"])
    buffer.add({"observation": np.arange(6.0), "action": np.arange(5), "reward": np.ones(5)})
    fast, general = both_ways(buffer, **options)
    for t in range(40):
        for env in range(3):
            step = {"observation": t + env / 4, "action": t, "reward": rng.random()}
            if rng.random() < share_with_finals:
                step["next_observation"] = t + 1 + env / 4
            buffer.add_step(step | {"terminated": (t + env) % (5 + env) == 0}, env)
        if general.ready:
            assert_same_next(fast, general)
    assert fast.state_dict()["batch"] == general.state_dict()["batch"] > 20


def test_uniform_draws_from_a_buffer_do_not_copy_its_table(monkeypatch):
    buffer = ReplayBuffer()
    buffer.add_step({"observation": 0})
    loader = SegmentLoader(buffer, 1, 64)
    monkeypatch.delattr("rollstore.loaders.replay.episode_table.EpisodeTable.entries")
    buffer.add_step({"observation": 1})
    assert loader.ready
    assert set(next(loader)["observation"].flatten().tolist()) == {0, 1}


def test_no_tensor_is_saved_or_sent_with_the_values_of_another(work):
    work.read(episodes(9, 20))
    for batch in take(SegmentLoader(work.store, 4, 3, sampler=Sweep()), 3):
        for tensor in (*batch.values(), batch.mask, batch.episode, batch.start):
            assert tensor.untyped_storage().nbytes() == tensor.nbytes


@pytest.mark.parametrize("length", [1, 2])
def test_inference_mode_spoils_no_batch_that_was_drawn_outside_it(work, length):
    work.read(episodes(9, 20))
    loader = SegmentLoader(work.store, length, 3)
    with torch.inference_mode():
        next(loader)
    batch = next(loader)
    with torch.inference_mode():
        batch["action"], batch.mask
    assert not any(each.is_inference() for each in (*batch.values(), batch.mask))


@traces_batches
def test_a_compiled_function_can_be_the_first_to_read_a_batch(work):
    work.read(episodes(9, 20))
    batch = next(SegmentLoader(work.store, 1, 3))
    whole = torch.compile(lambda each: each["action"] + 0, backend="eager", fullgraph=True)
    assert torch.equal(whole(batch), batch["action"])


def test_tiny_batches_are_not_read_thousands_ahead(work):
    work.read(episodes(9, 20))
    next(loader := SegmentLoader(work.store, 2, 1, fields=["terminated"]))
    assert 1 < len(loader._pipeline.prefetcher._waiting) < 1000


@pytest.mark.parametrize("length", [1, 4])
@pytest.mark.parametrize("kind", ["store", "buffer"])
def test_a_kept_batch_never_changes(work, kind, length):
    work.read(episodes(9, 20))
    source = work.store if kind == "store" else ReplayBuffer.from_store(work.store, 40, ring=True)
    loader, twin = (SegmentLoader(source, length, 8) for _ in range(2))
    kept, expected = next(loader), copy.deepcopy(next(twin))
    for _ in range(300):
        if kind == "buffer":
            source.add({name: values * False for name, values in source[:5].items()})
        next(loader)
    assert_same(kept, expected)
