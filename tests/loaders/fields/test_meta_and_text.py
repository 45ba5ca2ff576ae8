import pickle
import warnings

import numpy as np
import pyarrow.compute as pc
import pytest
import torch
from torch.utils.data import DataLoader

import rollstore
from rollstore import upkeep
from rollstore.loaders import (
    Epoch,
    Goal,
    Normalizer,
    ReplayBuffer,
    SegmentDataset,
    SegmentLoader,
)
from rollstore.storage.parts import rows
from tests.loaders.reference import PLACEMENTS, SAMPLERS, addresses_of, name_of, take
from tests.support import episode, episodes

FIELDS = ["meta.instruction", "action", "task", "meta.goal", "meta.good"]
LENGTHS = (5, 3, 6)


def task(number, step):
    return f"{number}: phase {step // 2}"


@pytest.fixture
def store(work):
    work.read(
        [
            episode(n, size) | {"task": [task(n, t) for t in range(size)], "instruction": f"do {n}"}
            for n, size in enumerate(LENGTHS)
        ]
    )
    upkeep.label(work.path, {n: {"goal": [n, 0.5], "good": n == 1} for n in range(3)})
    return work.store


def assert_right(batch):
    """Each segment has the values of its episode, and filler is blank and masked."""
    real, found = (batch.episode >= 0).tolist(), addresses_of(batch)
    assert list(batch)[: len(FIELDS)] == FIELDS
    assert batch["meta.instruction"] == [f"do {n}" if n >= 0 else "" for n, _ in found]
    assert batch["task"] == [task(n, max(start, 0)) if n >= 0 else "" for n, start in found]
    assert batch["meta.goal"].tolist() == [[n, 0.5] if n >= 0 else [0, 0] for n, _ in found]
    assert batch["meta.good"].dtype == torch.bool
    assert batch["meta.good"].tolist() == [n == 1 for n, _ in found]
    assert all(batch.masks[name].tolist() == real for name in FIELDS if name != "action")


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_each_segment_has_its_values_in_every_placement(store, placement, prefetch):
    options = {"pad": "both", "placement": placement, "prefetch": prefetch}
    loader = SegmentLoader(store, 3, 16, fields=FIELDS, **options)
    plain = SegmentLoader(store, 3, 16, fields=["action"], **options)
    assert loader.placement == {"action": placement}
    for batch, other in zip(take(loader, 3), take(plain, 3), strict=True):
        assert_right(batch)
        assert torch.equal(batch["action"], other["action"])
    assert_right(next(pickle.loads(pickle.dumps(loader))))


@pytest.mark.parametrize("sampler", SAMPLERS, ids=name_of)
def test_with_every_sampler_and_its_filler(store, sampler):
    loader = SegmentLoader(store, 2, 2, fields=FIELDS, sampler=sampler, rank=1, world_size=2)
    for batch in take(loader, 8):
        assert_right(batch)


@pytest.mark.parametrize("fill", ["zeros", "edge"])
def test_offsets_give_the_text_of_each_step(store, fill, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_ROWS", 4)
    options = {"fields": ["task"], "fill": fill, "sampler": Epoch()}
    batch = next(SegmentLoader(store, 1, 14, offsets={"task": range(-1, 3)}, **options))
    for texts, (n, start) in zip(batch["task"], addresses_of(batch), strict=True):
        steps = np.arange(start - 1, start + 3)
        nearest = steps.clip(0, LENGTHS[n] - 1)
        shown = (steps == nearest) | (fill == "edge")
        assert texts == [task(n, t) if show else "" for t, show in zip(nearest, shown, strict=True)]
    single = next(SegmentLoader(store, 1, 14, offsets={"task": [0]}, **options)).squeeze()
    assert single["task"] == [texts[1] for texts in batch["task"]]


def test_a_batch_keeps_its_text_through_its_methods(store):
    batch = next(SegmentLoader(store, 1, 4, fields=FIELDS))
    normalized = Normalizer(store, ["action"])(batch)
    for each in (batch.to("cpu"), batch.copy(), batch.squeeze(), normalized):
        assert_right(each)
    for moved in (batch.to("meta"), next(SegmentLoader(store, 1, 4, fields=FIELDS, device="meta"))):
        assert (moved["task"], moved["meta.goal"].device.type) == (batch["task"], "meta")
    assert batch.to_tensordict()[2]["meta.instruction"] == batch["meta.instruction"][2]


def test_through_a_data_loader(store):
    windows = SegmentDataset(store, 2, fields=FIELDS)
    assert (windows[2]["task"], windows[2]["meta.instruction"]) == ("0: phase 1", "do 0")
    loader = SegmentLoader(store, 2, 4, fields=FIELDS, sampler=Epoch())
    for batches in (
        DataLoader(windows, batch_size=4, shuffle=True, num_workers=1),
        DataLoader(windows + windows, batch_size=4),  # Collated one item at a time.
        DataLoader(loader, batch_size=None),
    ):
        for batch in batches:
            assert_right(batch)


def test_a_missing_value_is_masked_with_a_warning_whose_advice_works(work):
    work.read(episodes(2, 2))
    upkeep.label(work.path, {1: {"note": "a", "score": 3}})
    with pytest.warns(UserWarning, match="1 of 2 episodes have no 'meta"):
        batch = next(SegmentLoader(work.store, 2, 2, fields="meta", sampler=Epoch(shuffle=False)))
    assert (batch["meta.note"], batch["meta.score"].tolist()) == (["", "a"], [0, 3])
    assert [mask.tolist() for mask in batch.masks.values()] == [[False, True]] * 2
    with pytest.warns(UserWarning, match="1 of 1 episodes"):
        batch = next(SegmentLoader(work.store.select(ids=[0]), 2, 1, fields=["meta.note"]))
    assert batch["meta.note"] == [""]
    labelled = work.store.select(where=pc.field("meta.note").is_valid())
    with warnings.catch_warnings(action="error"):
        assert next(SegmentLoader(labelled, 2, 1, fields=["meta.note"]))["meta.note"] == ["a"]


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_mixture_of_stores_and_a_buffer(work, fresh, placement):
    work.read([episode(0, 2) | {"note": "first", "score": 1}])
    (other := fresh()).read([episode(1, 2) | {"note": "second", "score": 0.5}])
    stores = [work.store, other.store, ReplayBuffer.from_store(work.store)]
    with pytest.warns(UserWarning, match="1 of 3 episodes"):
        loader = SegmentLoader(stores, 2, 32, fields=["action", "meta"], placement=placement)
    batch = next(loader)
    columns = batch.source.tolist(), batch["meta.note"], batch["meta.score"].tolist()
    assert set(zip(*columns, strict=True)) == {(0, "first", 1), (1, "second", 0.5), (2, "", 0)}
    assert torch.equal(batch.masks["meta.note"], batch.source < 2)
    upkeep.label(other.path, {0: {"score": "high"}})
    with pytest.raises(rollstore.RollstoreError, match="in one store and string"):
        SegmentLoader([work.store, other.store], 2, 2, fields=["meta.score"])


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_refresh_follows_labels_in_batches_and_in_the_selection(work, placement):
    work.read(episodes(2, 2))
    upkeep.label(work.path, {0: {"note": "a", "stars": 5}, 1: {"note": "b", "stars": 1}})
    best = work.store.select(where=pc.field("meta.stars") > 3)
    loader = SegmentLoader(best, 2, 16, fields=["action", "meta"], placement=placement, prefetch=2)
    assert set(next(loader)["meta.note"]) == {"a"}
    for labels, notes in [({0: {"note": "c"}}, {"c"}), ({1: {"stars": 4}}, {"b", "c"})]:
        upkeep.label(work.path, labels)
        assert loader.refresh()
        assert set(next(loader)["meta.note"]) == notes
    upkeep.label(work.path, {1: {"stars": 4.5}})
    with pytest.raises(rollstore.RollstoreError, match=r"reads 'meta\.stars' as int64"):
        loader.refresh()
    assert set(next(loader)["meta.stars"].tolist()) == {4, 5}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fields": ["meta.instrution"]}, "Did you mean 'meta.instruction'"),
        ({"fields": ["instruction"]}, "Did you mean 'meta.instruction'"),
        ({"fields": ["meta.path"]}, "uneven"),
        ({"fields": ["meta.good"], "offsets": {"meta.good": 0}}, "drop its offsets"),
        ({"fields": [Goal(fields="task")]}, "'task' is text"),
    ],
)
def test_a_bad_request_fails_when_the_loader_is_built(work, store, options, words):
    upkeep.label(work.path, {0: {"path": [1]}, 1: {"path": [1, 2]}})
    with pytest.raises(rollstore.RollstoreError, match=words):
        SegmentLoader(work.store, 2, 2, **options)
