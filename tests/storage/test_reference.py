import io
import json
import shutil
from fractions import Fraction

import numpy as np
import pyarrow.compute as pc
import pytest
import torch

import rollstore
from rollstore import upkeep
from rollstore.loaders import ReplayBuffer, SegmentLoader
from tests.loaders.reference import assert_same
from tests.support import episodes

HALVES = "[split]\ntrain = 0.5\nval = 0.5"
SELECTIONS = {
    "whole": lambda store: store,
    "split": lambda store: store.select(split="train"),
    "empty": lambda store: store.select(ids=[]),
    "ids": lambda store: store.select(ids=[9, 2, 5]),
    "where": lambda store: store.select(where=pc.field("return") > 10).select(fraction=0.5),
    "fractions": lambda store: store.select(fraction=0.8, seed=np.int64(3)).select(fraction=0.5),
    "exact fraction": lambda store: store.select(fraction=Fraction(1, 3)),
}


@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
def test_a_reference_gives_the_same_episodes_whatever_the_store_becomes(work, select):
    work.read(episodes(*[2] * 16), HALVES)
    upkeep.exclude(work.path, [1])
    chosen = select(work.store)
    reference = json.loads(json.dumps(chosen.reference))
    upkeep.tag(work.path, "kept")
    work.read(episodes(*[2] * 20))
    upkeep.exclude(work.path, [2])
    upkeep.label(work.path, {5: {"note": "later"}})
    upkeep.compact(work.path)
    upkeep.gc(work.path, grace=0)
    again = rollstore.open(reference)
    assert (again.version, again.episodes, again.reference) == (2, chosen.episodes, reference)


def test_a_reference_stays_small(work):
    count = 20_000
    steps = np.arange(count, dtype=np.float32)
    work.save("a.npz", {"observations": steps, "actions": steps, "terminals": steps >= 0})
    work.ingest(HALVES)
    store = work.store
    assert len(store) == count
    assert len(json.dumps(store.select(split="train", fraction=0.5).reference)) < 500
    scattered = store.select(where=np.random.default_rng(0).random(count) < 0.5)
    assert len(json.dumps(scattered.reference)) < 500 + 0.17 * count


def test_a_version_that_is_gone_is_explained(work):
    work.read(episodes(2))
    reference = work.store.reference
    work.read(episodes(2, 2))
    upkeep.gc(work.path, grace=0)
    with pytest.raises(rollstore.RollstoreError, match=r"Version 1 .* removed by gc"):
        rollstore.open(reference)


def test_only_the_very_store_opens_and_it_may_have_moved(work):
    work.read(episodes(2, 2))
    copy = shutil.copytree(work.path, work.folder / "copy")
    upkeep.label(work.path, {0: {"by": "original"}})
    reference, moved = work.store.reference, work.path.rename(work.folder / "moved")

    def refused(words, **changes):
        with pytest.raises(rollstore.RollstoreError, match=words):
            rollstore.open(reference | changes)

    refused("is not at")
    work.read(episodes(2, 2))
    refused("another store")
    refused("made before its version 2", path=copy)
    upkeep.label(copy, {0: {"by": "copy"}})
    refused("made before its version 2", path=copy)
    found = rollstore.open({**reference, "path": moved})
    assert found.episodes["meta.by"].to_pylist() == ["original", None]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"format": 2}, "newer rollstore"),
        ({"path": None}, "no valid 'path'"),
        ({"version": "1"}, "no valid 'version'"),
        ({"select": []}, "does not give the episodes"),
        ({"select": [{"rows": "cut short"}]}, "does not give the episodes"),
        ({"select": ["train"]}, "does not give the episodes"),
    ],
)
def test_an_altered_reference_is_refused(work, changes, words):
    work.read(episodes(2, 2))
    reference = work.store.select(ids=[1]).reference
    with pytest.raises(rollstore.RollstoreError, match=words):
        rollstore.open(reference | changes)
    with pytest.raises(rollstore.RollstoreError, match="has its own version"):
        rollstore.open(reference, version=1)


def test_a_loader_state_opens_its_stores_and_loads_after_a_move(work):
    work.read(episodes(*[4] * 8), HALVES)
    buffer = ReplayBuffer.from_store(work.store)
    loader = SegmentLoader([work.store.select(split="train"), buffer], 2, 8)
    next(loader)
    torch.save(loader.state_dict(), file := io.BytesIO())
    state, expected = torch.load(io.BytesIO(file.getvalue()), weights_only=True), next(loader)
    buffer.checkpoint(work.folder / "buffer", loader)
    reference, nothing = ReplayBuffer.restore(work.folder / "buffer").loader_state["references"]
    assert [reference, nothing] == state["references"] == [loader.store[0].reference, None]

    work.read(episodes(*[4] * 16))
    work.path = work.path.rename(work.folder / "moved")
    resumed = SegmentLoader([rollstore.open(reference | {"path": work.path}), buffer], 2, 8)
    resumed.load_state_dict(state)
    assert_same(next(resumed), expected)
    assert resumed.refresh()
    assert resumed.state_dict()["references"][0] == work.store.select(split="train").reference
