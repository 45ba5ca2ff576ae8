import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import rollstore
from rollstore import upkeep
from rollstore.loaders import (
    Goal,
    Lanes,
    Normalizer,
    NStep,
    RelativeAction,
    ReplayBuffer,
    SegmentDataset,
    SegmentLoader,
    Sweep,
)
from tests.loaders.reference import PLACEMENTS, addresses_of, assert_same, naive, take
from tests.support import assert_identical, noise

STATE, WRIST = "observation.state", "observation.wrist"
RELATIVE = RelativeAction(3, STATE, absolute=[-1])


def robot(work, width, dtype="f4", camera=None, extra=()):
    pieces = []
    for size in (4, 6):
        seed = 100 * width + size
        seen = {"state": noise(size + 1, width + 1, seed=seed).astype(dtype) + width}
        if camera:
            seen["wrist"] = np.random.default_rng(seed).integers(1, 256, (size + 1, *camera), "u1")
        others = {"rews": noise(size, seed=seed), "task": np.array(["pick"] * size)}
        actions = noise(size, width, seed=seed + 1).astype(dtype) - width
        pieces.append({"obs": seen, "acts": actions, **{key: others[key] for key in extra}})
    work.read(pieces)
    return work.store


@pytest.fixture
def robots(fresh):
    return [
        robot(fresh(), 2),
        robot(fresh(), 4, camera=(2, 5, 3), extra=["rews", "task"]),
        robot(fresh(), 3, "f8", camera=(2, 5, 3)),
    ]


def widened(values, like):
    """Values in the dtype and shape of a tensor, and which entries they fill."""
    out, real = np.zeros_like(like.numpy()), np.zeros(like.shape, bool)
    if values is not None:
        own = tuple(map(slice, values.shape))
        out[own], real[own] = values, True
    return out, real


@pytest.mark.parametrize("fill", ["zeros", "edge"])
def test_stored_fields_equal_a_naive_reference(robots, fill):
    offsets = {WRIST: [[-1, 0]], STATE: 0}
    options = {"pad_fields": True, "pad": "both", "fill": fill, "offsets": offsets}
    batch = next(SegmentLoader(robots, 3, 60, **options))
    assert set(batch) == set(batch.entry_masks) >= {STATE, WRIST, "action", "reward"}
    assert (batch["action"].shape, batch["action"].dtype) == ((60, 3, 4), torch.float64)
    assert batch.entry_masks["action"].shape == (60, 1, 4)
    for row, (i, start) in enumerate(addresses_of(batch)):
        episode = robots[batch.source[row]].read(i)
        for name, found in batch.items():
            steps = start + np.array(offsets.get(name, range(3)))
            values, mask = None, np.zeros(steps.shape, bool)
            if name in episode:
                values, mask = naive(episode[name], steps, fill)
            values, real = widened(values, found[row])
            assert_identical(found[row].numpy(), values)
            assert_identical(batch.masks[name][row].numpy(), mask)
            assert_identical(batch.entry_masks[name].expand_as(found)[row].numpy(), real)


def test_every_placement_and_buffers_give_the_same_batches(robots):
    fields = [
        "observation",
        "action",
        "reward",
        "next_observation",
        NStep(2, 0.5),
        Goal(),
        RELATIVE,
    ]
    options = {"pad_fields": True, "fields": fields, "sampler": Lanes()}
    expected = take(SegmentLoader(robots, 2, 4, **options), 8)
    assert any((batch.episode == -1).any() for batch in expected)
    buffers = [ReplayBuffer.from_store(robots[0]), robots[1], ReplayBuffer.from_store(robots[2])]
    assert_same(take(SegmentLoader(buffers, 2, 4, **options), 8), expected)
    elsewhere = next(SegmentLoader(robots, 2, 4, device="meta", **options))
    assert all(elsewhere[name].is_meta for name in expected[0])
    assert repr(elsewhere).replace("meta", "cpu") == repr(expected[0])
    for placement in PLACEMENTS:
        take(loader := SegmentLoader(robots, 2, 4, placement=placement, **options), 3)
        resumed = SegmentLoader(robots, 2, 4, placement=placement, **options)
        resumed.load_state_dict(loader.state_dict())
        assert_same(take(resumed, 5), expected[3:])


def test_derived_fields_are_those_of_each_store_alone(robots):
    shared = ["next_observation", Goal("final"), RELATIVE, "timestep"]
    options = {"length": 6, "sampler": Sweep()}
    fields = [*shared, "return_to_go"]
    batch = next(SegmentLoader(robots, batch_size=6, fields=fields, pad_fields=True, **options))
    for number, store in enumerate(robots):
        own = fields if "reward" in store.fields else shared
        alone = next(SegmentLoader(store, batch_size=2, fields=own, **options))
        rows = batch.source == number
        for name, found in batch.items():
            values, _ = widened(alone[name].numpy() if name in alone else None, found[rows])
            assert_identical(found[rows].numpy(), values)
            mask = batch.masks[name][rows]
            assert torch.equal(mask, alone.masks.get(name, torch.zeros_like(mask)))


def test_next_values_that_only_one_store_keeps_are_derived_for_the_others(fresh):
    one, other = fresh(), fresh()
    log = {"obs": [0.0, 2.0], "next_obs": [5.0, 7.0], "acts": [0, 1], "terminals": [0, 1]}
    one.read(log, '[cut]\nnext_observation = "keep"')
    other.read([{"obs": [1.0, 3.0, 4.0], "acts": [0, 1]}], '[read]\nlayout = "episodes"')
    loader = SegmentLoader([one.store, other.store], 2, 2, sampler=Sweep(), pad_fields=True)
    assert next(loader)["next_observation"].tolist() == [[5, 7], [3, 4]]


def test_missing_text_is_empty_and_masked(robots):
    options = {"fields": ["task"], "pad_fields": True, "sampler": Sweep()}
    batch = next(SegmentLoader(robots, 6, 6, **options))
    assert batch["task"] == ["", "", "pick", "pick", "", ""]
    assert batch.masks["task"].tolist() == [bool(each) for each in batch["task"]]
    batch = next(SegmentLoader(robots, 6, 3, offsets={"task": [0, 5]}, **options))
    assert batch["task"] == [["", ""], ["", ""], ["pick", ""]]


def test_entry_masks_follow_their_batch(robots):
    windows = SegmentDataset(robots, 1, pad_fields=True, offsets={"reward": range(2)})
    batch = next(iter(DataLoader(windows, batch_size=len(windows)))).to("cpu").squeeze()
    assert batch.entry_masks["action"].sum(1).tolist() == [2] * 10 + [4] * 10 + [3] * 10
    assert all(batch.entry_masks[name].ndim == batch[name].ndim for name in batch)
    assert windows[0].entry_masks["action"].tolist() == [[True, True, False, False]]
    del batch["action"]
    assert "action" not in batch.entry_masks
    assert next(SegmentLoader(robots[0], 1, 1)).entry_masks == {}


@pytest.mark.parametrize("fill", ["zeros", "edge"])
@pytest.mark.parametrize("method", ["standard", "minmax", "quantile"])
@pytest.mark.parametrize("pooled", [False, True])
def test_the_normaliser_ignores_padding_and_leaves_it_zero(robots, method, fill, pooled):
    fields = ["action", WRIST, "reward", RELATIVE]
    axes = {WRIST: (0, 1)} | ({"action": [0], "relative_action": [0]} if pooled else {})
    normalizer = Normalizer(robots, dict.fromkeys(fields, method), axes=axes, pad_fields=True)
    options = {"fields": fields, "pad_fields": True, "fill": fill, "sampler": Sweep()}
    batch = next(SegmentLoader(robots, 1, 30, **options))
    out = normalizer(batch)
    for name, values in batch.items():
        present = batch.entry_masks[name].expand_as(values)
        real = present & batch.masks[name][(..., *[None] * (values.ndim - 2))]
        known = np.where(real, values.double(), np.nan)
        over = (0, 1, *(axis + 2 for axis in axes.get(name, ())))
        center, scale = np.nanmean(known, over), np.nanstd(known, over)
        if method != "standard":
            low, high = np.nanquantile(known, [0, 1] if method == "minmax" else [0.01, 0.99], over)
            center, scale = (high + low) / 2, (high - low) / 2
        kept = (present if fill == "edge" else real).numpy()
        np.testing.assert_allclose(out[name], (values.numpy() - center) / scale * kept, atol=1e-5)
        assert not out[name][~present].any()
        np.testing.assert_allclose(normalizer.inverse(out)[name], values, atol=1e-4)


def test_a_saved_normaliser_serves_one_robot_at_its_own_width(robots):
    trained, served = Normalizer(robots, [STATE, RELATIVE], pad_fields=True), Normalizer()
    served.load_state_dict(trained.state_dict())
    options = {"fields": [STATE, "action", RELATIVE], "sampler": Sweep()}
    mixed = trained(next(SegmentLoader(robots, 3, 1, pad_fields=True, **options)))
    alone = next(SegmentLoader(robots[0], 3, 1, **options))
    torch.testing.assert_close(served(alone)[STATE], mixed[STATE][..., :3])
    predicted = served.denormalize("relative_action", mixed["relative_action"][..., :2])
    torch.testing.assert_close(RELATIVE.undo(predicted, alone[STATE][:, 0]), alone["action"])


def test_without_the_option_the_messages_name_it(robots):
    with pytest.warns(UserWarning, match="leave out.*pad_fields=True"):
        assert "action" not in next(SegmentLoader(robots, 1, 1))
    with pytest.raises(rollstore.RollstoreError, match=r"absent or uint8.*pad_fields=True"):
        SegmentLoader(robots, 1, 1, fields=[WRIST])
    with pytest.raises(rollstore.RollstoreError, match="pad_fields=True"):
        Normalizer(robots, ["action"])


def test_what_cannot_be_padded_is_explained(fresh):
    stores = [robot(fresh(), 2, camera=(2, 5, 3)), robot(fresh(), 3, "i8", camera=(4, 4, 3))]
    with pytest.warns(UserWarning, match="leave out"):
        assert WRIST not in next(SegmentLoader(stores, 1, 1, pad_fields=True))
    for name, words in [(WRIST, r"\(2, 5, 3\) or uint8 \(4, 4, 3\)"), ("action", "fields.cast")]:
        with pytest.raises(rollstore.RollstoreError, match=words):
            SegmentLoader(stores, 1, 1, fields=[name], pad_fields=True)
    (blind := fresh()).read([{"obs": noise(5, 2), "acts": noise(4, 2)}])
    with pytest.raises(rollstore.RollstoreError, match="to subtract from it"):
        SegmentLoader([stores[0], blind.store], 1, 1, fields=RELATIVE, pad_fields=True)


def test_values_that_a_store_has_are_never_replaced_by_zeros(fresh):
    one, other = fresh(), fresh()
    for work in (one, other):
        work.read([{"obs": noise(5, 2), "acts": noise(4, 2)}])
    upkeep.derive(one.path, lambda episode: {"force": np.ones((4, 2))}, name="force")
    options = {"fields": ["force"], "pad_fields": True, "sampler": Sweep()}
    loader = SegmentLoader([one.store, other.store], 4, 2, **options)
    assert next(loader)["force"].sum((1, 2)).tolist() == [8, 0]

    other.read(
        [{"obs": noise(5, 2, seed=1), "acts": noise(4, 2), "force": np.ones((4, 2))}], name="b.pkl"
    )
    with pytest.raises(rollstore.RollstoreError, match="not all the new episodes"):
        loader.refresh()
    with pytest.raises(rollstore.RollstoreError, match="not the same in every episode"):
        SegmentLoader([one.store, other.store], 4, 2, **options)
    halves = [other.store.select(ids=[i]) for i in (0, 1)]
    assert next(SegmentLoader(halves, 4, 2, **options))["force"].sum((1, 2)).tolist() == [0, 8]
