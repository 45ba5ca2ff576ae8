"""Loader states and whole objects that release 0.1.0 saved."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import rollstore
from rollstore import loaders
from rollstore.loaders.batch import Notes
from tests.formats.saved_objects import SAMPLERS, loader_of

SAVED = Path(__file__).with_name("0.1.0")
RUNS = torch.load(SAVED / "loader-states.pt")


@pytest.fixture
def store(tmp_path):
    return rollstore.open(shutil.copytree(SAVED.with_name("1") / "store", tmp_path / "store"))


@pytest.mark.parametrize("number", range(len(SAMPLERS)))
def test_a_state_resumes_its_own_sampler_and_no_other(store, number):
    loader = loader_of(store, SAMPLERS[number])
    for other in RUNS[:number] + RUNS[number + 1 :]:
        with pytest.raises(rollstore.RollstoreError, match="saved with sampler"):
            loader.load_state_dict(other["state"])
    loader.load_state_dict(RUNS[number]["state"])
    assert torch.equal(next(loader)["action"], RUNS[number]["next"])


def test_a_state_still_loads_once_its_sampler_has_gained_an_argument(store):
    @dataclass(frozen=True)
    class Prioritized(loaders.Prioritized):
        floor: float = 0.0

    loader = loader_of(store, Prioritized(0.5, anneal=10))
    loader.load_state_dict(RUNS[-1]["state"])
    assert torch.equal(next(loader)["action"], RUNS[-1]["next"])
    for other in (Prioritized(0.5, anneal=10, floor=0.1), Prioritized(0.5)):
        with pytest.raises(rollstore.RollstoreError, match="saved with sampler"):
            loader_of(store, other).load_state_dict(RUNS[-1]["state"])


def test_objects_that_were_saved_whole_load(store):
    saved = torch.load(SAVED / "objects.pt", weights_only=False)
    batch = next(loader_of(store, saved["settings"][0]))
    fresh = loaders.Normalizer(store, {"observation.state": "standard", "action": "minmax"})
    for field in fresh.fields:
        assert torch.equal(saved["normalizer"](batch)[field], fresh(batch)[field])
    assert saved["settings"][-3:] == [loaders.NStep(2, 0.9), loaders.Goal(), loaders.ReturnToGo()]


@pytest.mark.skipif(torch.__version__ < "2.5", reason="It has no safe_globals.")
def test_a_saved_batch_loads_and_is_saved_again_with_the_same_classes(tmp_path):
    with torch.serialization.safe_globals([loaders.Batch, Notes]):
        torch.save(torch.load(SAVED / "batch.pt"), tmp_path / "batch.pt")
        batch = torch.load(tmp_path / "batch.pt")
    assert batch["action"].tolist() == [[3, 4]]
    assert (batch.episode.tolist(), batch.start.tolist(), batch.source) == ([0], [0], None)
    assert batch.mask.tolist() == [[True, True]]
    assert batch.masks["next_action"].tolist() == [[True, False]]
