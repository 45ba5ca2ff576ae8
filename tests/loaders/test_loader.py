from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rollstore
from rollstore.loaders import SegmentLoader, Uniform
from rollstore.loaders.window import Window
from tests.support import assert_identical, episode, episodes, flat

pytestmark = pytest.mark.filterwarnings("ignore:.*too short")


def allowed_starts(size, length, pad):
    most = length - 1
    named = {"none": (0, 0), "before": (most, 0), "after": (0, most), "both": (most, most)}
    before, after = named.get(pad, pad)
    return range(-before, size - length + after + 1)


def naive_segment(values, start, length, fill):
    """One step at a time, as a reference."""
    steps = []
    for t in range(start, start + length):
        nearest = values[min(max(t, 0), len(values) - 1)]
        steps.append(nearest if 0 <= t < len(values) or fill == "edge" else np.zeros_like(nearest))
    return np.stack(steps)


def addresses(loader, batches):
    pairs = (
        zip(b.episode.tolist(), b.start.tolist(), strict=True) for b in islice(loader, batches)
    )
    return [address for batch in pairs for address in batch]


@given(
    commits=st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=3), min_size=1, max_size=3),
    length=st.integers(1, 12),
    fill=st.sampled_from(["zeros", "edge"]),
    data=st.data(),
)
def test_batches_equal_a_naive_reference(fresh, commits, length, fill, data):
    work, pieces = fresh(), []
    for lengths in commits:
        pieces += episodes(*lengths, first=len(pieces))
        work.read(pieces)
    ids = sorted(data.draw(st.sets(st.integers(0, len(pieces) - 1), min_size=1)))
    sides = st.integers(0, length - 1)
    pad = data.draw(st.sampled_from(["none", "before", "after", "both"]) | st.tuples(sides, sides))
    starts = {i: allowed_starts(len(pieces[i]["actions"]), length, pad) for i in ids}
    if not any(starts.values()):
        with pytest.raises(rollstore.RollstoreError, match="No episode is long enough"):
            SegmentLoader(work.store.select(ids=ids), length, 16, pad=pad)
        return

    loader = SegmentLoader(work.store.select(ids=ids), length, 16, pad=pad, fill=fill)
    assert loader.skipped == sum(not allowed for allowed in starts.values())
    for batch in islice(loader, 2):
        for row, (i, start) in enumerate(
            zip(batch.episode.tolist(), batch.start.tolist(), strict=True)
        ):
            assert start in starts[i]
            piece = pieces[i]
            source = {"observation": piece["observations"][:-1], "action": piece["actions"]}
            source |= {"reward": piece["rewards"], "terminated": piece["terminated"]}
            for name, values in source.items():
                assert_identical(
                    batch[name][row].numpy(), naive_segment(values, start, length, fill)
                )
            real = naive_segment(np.ones(len(piece["actions"]), bool), start, length, "zeros")
            assert_identical(batch.mask[row].numpy(), real)
            assert_identical(batch.masks["action"][row].numpy(), real)


@pytest.mark.parametrize("pad", ["none", "before", "after", "both", (1, 0)])
@pytest.mark.parametrize("lengths", [[5, 3], [2, 1, 3, 3, 1]])
def test_every_window_is_equally_likely(work, lengths, pad):
    work.read(episodes(*lengths))
    seen = Counter(addresses(SegmentLoader(work.store, 3, 500, pad=pad), 80))
    windows = {(i, s) for i, size in enumerate(lengths) for s in allowed_starts(size, 3, pad)}
    assert seen.keys() == windows
    expected = 40_000 / len(windows)
    assert all(abs(count - expected) < 4.5 * expected**0.5 for count in seen.values())


def test_draws_depend_on_the_seed_and_the_step_alone(work):
    work.read(episodes(50, 60))
    first = addresses(SegmentLoader(work.store, 4, 256, seed=1), 70)
    torch.manual_seed(5)
    assert addresses(SegmentLoader(work.store, 4, 256, seed=1, sampler=Uniform()), 70) == first
    assert addresses(SegmentLoader(work.store, 4, 256, seed=2), 70) != first
    assert len({tuple(first[i : i + 256]) for i in range(0, len(first), 256)}) == 70
    jumped = Uniform().bind(np.array([50, 60]), Window.of(4, "none"), 256, 1)(69)
    assert list(zip(*jumped, strict=True)) == first[-256:]


def test_billions_of_windows_are_all_reachable():
    drawn = Uniform().bind(np.array([3, 2**33, 2**33]), Window.of(1, "none"), 4096, 0)(0)
    assert set(drawn.episode) == {1, 2}
    assert 2**32 < drawn.start.max() < 2**33
    assert 0.45 < np.mean(drawn.start % 2) < 0.55


def test_dtypes_are_not_changed(work):
    work.read(
        {
            "obs": np.full((4, 2, 2, 3), 255, np.uint8),
            "acts": np.full(4, 16777217),
            "rews": np.ones(4, "f2"),
        }
    )
    batch = next(SegmentLoader(work.store, 2, 3))
    assert (batch["observation"].dtype, batch["observation"].shape) == (
        torch.uint8,
        (3, 2, 2, 2, 3),
    )
    assert batch["action"].tolist() == [[16777217] * 2] * 3
    assert batch["reward"].dtype == torch.float16


@pytest.mark.parametrize("pad", ["none", "both"])
def test_a_batch_owns_its_memory(work, pad):
    work.read(episodes(9, 8))
    loader, twin = (SegmentLoader(work.store, 3, 4, pad=pad) for _ in range(2))

    def tensors(batch):
        return [*batch.values(), batch.mask, batch.episode, batch.start]

    kept, expected = next(loader), [tensor.clone() for tensor in tensors(next(twin))]
    for batch, clean in zip(islice(loader, 100), twin, strict=False):
        assert all(map(torch.equal, tensors(batch), tensors(clean)))
        for tensor in tensors(batch):
            tensor.zero_()
    assert all(map(torch.equal, tensors(kept), expected))


def test_the_default_fields_are_the_numeric_ones_that_all_episodes_have(work):
    first, second = ({**one, "note": ["a", "b"]} for one in episodes(2, 2))
    work.read([{**first, "value": np.ones(2)}, second])
    common = ["action", "observation", "reward", "terminated", "truncated"]
    assert list(next(SegmentLoader(work.store, 1, 1))) == common
    assert list(next(SegmentLoader(work.store.select(ids=[0]), 1, 1))) == [*common, "value"]
    for field, words in {"note": "is text", "value": "not the same in every episode"}.items():
        with pytest.raises(rollstore.RollstoreError, match=words):
            SegmentLoader(work.store, 1, 1, fields=[field])


def test_the_loader_says_how_many_episodes_are_too_short(work):
    work.read(episodes(2, 5, 1))
    with pytest.warns(UserWarning, match="2 of 3 episodes are too short"):
        SegmentLoader(work.store, 3, 1)


CUDA = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
)


@pytest.mark.parametrize("device", ["meta", CUDA])
def test_every_tensor_is_on_the_device(work, device):
    work.read(episodes(5))
    batch = next(SegmentLoader(work.store, 3, 2, device=device))
    tensors = [*batch.values(), *batch.masks.values(), batch.mask, batch.episode, batch.start]
    assert {tensor.device.type for tensor in tensors} == {device}
    if device != "meta":
        on_cpu = next(SegmentLoader(work.store, 3, 2))
        assert torch.equal(batch["observation"].cpu(), on_cpu["observation"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"fields": ["observations"]}, "Did you mean 'observation'"),
        ({"length": 6}, "the longest has 5 steps"),
        ({"length": 0}, "length must be a whole number"),
        ({"batch_size": 2.5}, "batch_size must be a whole number"),
        ({"seed": -1}, "seed must be"),
        ({"pad": "left"}, "'before'"),
        ({"pad": (3, 0)}, "below length=3"),
        ({"fill": "mirror"}, "'edge'"),
        ({"sampler": "uniform"}, "such as Uniform"),
        ({"placement": "ram"}, "'mmap'"),
        ({"device": "cuda:99"}, 'Use device="cpu"'),
        ({"store": "a/path"}, r"rollstore\.open"),
    ],
)
def test_a_bad_request_fails_when_the_loader_is_built(work, change, words):
    work.read(flat([episode(0, 5)]))
    with pytest.raises(rollstore.RollstoreError, match=words):
        SegmentLoader(**{"store": work.store, "length": 3, "batch_size": 2, **change})


def test_an_empty_split_is_explained(work):
    work.read(episodes(5))
    with pytest.raises(rollstore.RollstoreError, match="no episodes to draw from"):
        SegmentLoader(work.store.select(split="test"), 3, 2)
