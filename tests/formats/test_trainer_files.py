"""A compacted store of release 0.1.0, and the states and pickles that a trainer saved on it."""

import pickle
from pathlib import Path

import pytest
import torch

import rollstore
from rollstore import old_pickles, upkeep
from tests.formats import trainer_files
from tests.formats.contents import episode
from tests.formats.trainer_files import load, served_by, write_log
from tests.support import assert_identical, python

SAVED = Path(__file__).with_name("0.1.0")
STATES = torch.load(SAVED / "trainer-states.pt")


@pytest.fixture
def paths(tmp_path):
    return trainer_files.copy_stores(SAVED / "kept", tmp_path)


def grow(path, logs):
    write_log(logs, [0, 1, 2, 3, 4, 6])
    return rollstore.ingest(logs, path)["episodes"]


def test_the_store_opens_whole_and_takes_only_what_is_new_in_its_log(paths, work):
    before = rollstore.open(paths[0], "compacted").episodes
    assert before["id"].to_pylist() == [0, 2, 3, 4, 5]
    assert grow(paths[0], work.logs)["added"] == 1
    store = rollstore.open(paths[0])
    assert store.episodes.slice(0, 5) == before
    for id in (0, 2, 3, 4, 5, 6):
        found, given = store.read(id), episode(id)
        assert_identical(found["observation.image"], given["observation"]["image"][:-1])
        assert_identical(found["action"], given["action"])
    assert upkeep.verify(paths[0])["problems"] == []


def test_a_mixture_and_a_data_module_resume_though_a_store_has_grown(paths, work):
    objects = trainer_files.whole_objects(paths)
    objects["loaders"][1] = trainer_files.mixture(paths)
    objects["loaders"][1].load_state_dict(STATES["mixture"])
    grow(paths[0], work.logs)
    objects["data"] = trainer_files.data_module(paths)
    objects["data"].load_state_dict(STATES["data"])
    objects["data"].train_dataloader()
    assert served_by(objects) == STATES["served"]


def test_a_normalizer_takes_its_old_state():
    (normalizer := trainer_files.normalizer(None)).load_state_dict(STATES["normalizer"])
    found = normalizer.normalize("action", torch.tensor([0.0, 250.0]))
    assert torch.equal(found, STATES["normalized"])


def test_whole_objects_go_on_where_they_were_and_can_be_pickled_again(paths, work):
    grow(paths[0], work.logs)
    with (SAVED / "pickles.pkl").open("rb") as file:
        objects = load(file, paths)
    again = pickle.loads(pickle.dumps(objects))
    assert served_by(objects) == served_by(again) == STATES["served"]
    assert objects["loaders"][0].refresh()


def test_a_process_that_has_not_imported_rollstore_finds_a_moved_class():
    result = python("-c", r"import pickle; pickle.loads(b'crollstore.storage.s3\nS3Backend\n.')")
    assert result.returncode == 0, result.stderr


def test_no_module_has_taken_the_name_of_one_that_is_gone():
    package = Path(rollstore.__file__).parent
    for old in old_pickles._MOVED:
        module = package.joinpath(*old.split(".")[:-1])
        assert not module.exists()
        assert not module.with_suffix(".py").exists()
