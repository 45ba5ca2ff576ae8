import io
import pickle

import numpy as np
import pytest
import torch

import rollstore
from rollstore.loaders import (
    Lanes,
    Normalizer,
    RelativeAction,
    ReplayBuffer,
    SegmentDataset,
    SegmentLoader,
)
from tests.loaders.reference import PLACEMENTS, addresses_of, assert_same, naive, take
from tests.support import assert_identical, noise

STATE, NAME = "observation.state", "relative_action"
# Each with its offsets, and the entry of the state that each entry of the action loses.
CASES = [
    (RelativeAction(4, STATE), range(4), [0, 1, 2]),
    (RelativeAction(3, STATE, absolute=[-1], current=1), range(1, 4), [0, 1, None]),
    (RelativeAction(range(5), STATE, entries=[4, None, 0], current=2), range(5), [4, None, 0]),
    (RelativeAction([-1, 3, 8], STATE, entries=[-1, 1, 0], absolute=[1]), [-1, 3, 8], [4, None, 0]),
]


def demos(work, action_dtype="f4", state_dtype="f4"):
    pieces = [
        {
            "obs": {"state": (50 * noise(size, 5, seed=size) + 200).astype(state_dtype)},
            "acts": (50 * noise(size, 3, seed=size + 50) + 200).astype(action_dtype),
        }
        for size in (2, 7, 11)
    ]
    return work.read(pieces)


def differences(episode, step, entries):
    """All of an episode's actions, relative to the state at one step."""
    actions, state = episode["action"].astype("f8"), episode[STATE][step]
    for number, entry in enumerate(entries):
        if entry is not None:
            actions[:, number] -= state[entry]
    return actions.astype("f8" if episode["action"].dtype == "f8" else "f4")


@pytest.mark.parametrize("fill", ["zeros", "edge"])
@pytest.mark.parametrize(("relative", "offsets", "entries"), CASES)
def test_chunks_equal_a_naive_reference(work, relative, offsets, entries, fill):
    episodes = demos(work)
    options = {"fields": relative, "pad": "both", "fill": fill}
    batch = next(SegmentLoader(work.store, 3, 80, **options))
    for row, (i, start) in enumerate(addresses_of(batch)):
        current = np.clip(start + relative.current, 0, len(episodes[i]["action"]) - 1)
        steps = start + np.array(offsets)
        values, mask = naive(differences(episodes[i], current, entries), steps, fill)
        assert_identical(batch[NAME][row].numpy(), values)
        assert_identical(batch.masks[NAME][row].numpy(), mask)
    for placement in [*PLACEMENTS, {"action": "device"}, {STATE: "device"}]:
        assert_same(next(SegmentLoader(work.store, 3, 80, placement=placement, **options)), batch)
    assert_same(next(SegmentLoader(ReplayBuffer.from_store(work.store), 3, 80, **options)), batch)


@pytest.mark.parametrize("dtypes", [("f4", "f8"), ("f8", "f4"), ("f2", "f2"), ("u2", "u2")])
@pytest.mark.parametrize("placement", ["mmap", "device"])
def test_other_dtypes_neither_wrap_nor_round_early(work, dtypes, placement):
    episodes, relative = demos(work, *dtypes), RelativeAction(2, STATE)
    batch = next(SegmentLoader(work.store, 2, 20, fields=relative, placement=placement))
    for row, (i, start) in enumerate(addresses_of(batch)):
        expected = differences(episodes[i], start, [0, 1, 2])[start : start + 2]
        assert_identical(batch[NAME][row].numpy(), expected)


@pytest.mark.parametrize("placement", ["mmap", "device"])
def test_it_resumes_and_pickles_and_filler_is_zero(work, placement):
    demos(work)
    options = {"fields": CASES[1][0], "placement": placement}
    build = lambda: SegmentLoader(work.store, 2, 4, sampler=Lanes(), **options)  # noqa: E731
    take(loader := build(), 2)
    (resumed := build()).load_state_dict(loader.state_dict())
    copied, expected = pickle.loads(pickle.dumps(loader)), take(loader, 6)
    assert_same([take(resumed, 6), take(copied, 6)], [expected] * 2)
    assert not expected[0][NAME][expected[0].episode == -1].any()
    assert SegmentDataset(work.store, 2, **options)[0][NAME].shape == (3, 3)


@pytest.mark.parametrize(("relative", "offsets", "entries"), CASES)
def test_the_normaliser_measures_the_real_differences(
    work, monkeypatch, relative, offsets, entries
):
    monkeypatch.setattr("rollstore.loaders.measuring._BLOCK_STEPS", 5)
    real = np.array(
        [
            differences(episode, step, entries)[step + offset - relative.current]
            for episode in demos(work)
            for step in range(len(episode["action"]))
            for offset in offsets
            if 0 <= step + offset - relative.current < len(episode["action"])
        ],
        "f8",
    )
    low, high = np.quantile(real, [0.01, 0.99], axis=0)
    expected = {
        "standard": (real.mean(0), real.std(0)),
        "quantile": ((high + low) / 2, (high - low) / 2),
    }
    batch = next(SegmentLoader(work.store, 3, 40, fields=["action", relative], pad="after"))
    for method, (center, scale) in expected.items():
        out = Normalizer(work.store, {relative: method})(batch)
        wanted = (batch[NAME].numpy() - center) / scale * batch.masks[NAME].numpy()[..., None]
        np.testing.assert_allclose(out[NAME], wanted, atol=1e-5)
        assert torch.equal(out["action"], batch["action"])
    assert torch.equal(Normalizer(work.store, "action")(batch)[NAME], batch[NAME])


@pytest.mark.parametrize(("relative", "offsets", "entries"), CASES)
def test_inference_gets_the_actions_back_without_the_store(work, relative, offsets, entries):
    demos(work)
    trained, served = Normalizer(work.store, [STATE, relative]), Normalizer()
    torch.save(trained.state_dict(), file := io.BytesIO())
    served.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    long, steps = work.store.select(ids=[1, 2]), {"action": list(offsets), STATE: relative.current}
    batch = next(SegmentLoader(long, 7, 9, fields=[STATE, "action", relative], offsets=steps))
    predicted, state = served.denormalize(NAME, trained(batch)[NAME]), batch[STATE]
    actions, real = relative.undo(predicted, state), batch.masks[NAME]
    torch.testing.assert_close(actions[real], batch["action"][real])
    assert torch.equal(relative.undo(predicted, state[:, None]), actions)
    assert torch.equal(relative.undo(predicted[0], state[0].numpy()), actions[0])
    assert torch.equal(relative.undo(predicted[:, 1], state), actions[:, 1])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"chunk": 0}, "chunk must be"),
        ({"chunk": []}, "chunk must be"),
        ({"chunk": [0.5]}, "list of integers"),
        ({"absolute": 2}, "list of integers"),
        ({"absolute": [False, False, True]}, "list of integers"),
        ({"absolute": [3]}, "has only 3"),
        ({"entries": [0, 1]}, "List one for each"),
        ({"entries": [0, 1, 5]}, "has only 5"),
        ({"current": -1}, "current must be"),
        ({"state": "observation.stat"}, "Did you mean"),
        ({"state": "observation"}, "is a group"),
        ({"state": "terminated"}, "subtracts vectors"),
        ({"state": "action", "action": STATE}, "List it in absolute"),
        ({"name": "action"}, "Two fields are called"),
    ],
)
def test_a_bad_setting_is_explained(work, settings, words):
    demos(work)
    for use in (
        lambda f: SegmentLoader(work.store, 1, 1, fields=f),
        lambda f: Normalizer(work.store, f),
    ):
        with pytest.raises(rollstore.RollstoreError, match=words):
            use(["action", RelativeAction(**{"chunk": 2, "state": STATE, **settings})])


def test_other_mistakes_are_explained(work):
    demos(work)
    relative = CASES[2][0]
    with pytest.raises(rollstore.RollstoreError, match="drop its offsets"):
        SegmentLoader(work.store, 1, 1, fields=relative, offsets={NAME: range(2)})
    with pytest.raises(rollstore.RollstoreError, match="long enough"):
        Normalizer(work.store, RelativeAction([11], STATE))
    with pytest.raises(rollstore.RollstoreError, match="only the current step"):
        relative.undo(torch.zeros(8, 5, 3), torch.zeros(8, 2, 5))
    with pytest.raises(rollstore.RollstoreError, match="Cut off any padding"):
        relative.undo(torch.zeros(5, 4), torch.zeros(5))
