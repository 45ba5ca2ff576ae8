"""Stores that the first release wrote."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import rollstore
from rollstore import upkeep
from rollstore.loaders import ReplayBuffer, SegmentLoader
from tests.formats.contents import episode, logged, prioritized, write_logs
from tests.support import assert_identical

SPLITS = {0: "val", 1: "train", 2: "test", 3: "train", 4: "train", 5: "val"}


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(Path(__file__).with_name("1"), tmp_path / "1")


def assert_whole(store, ids):
    rows = store.episodes.to_pylist()
    assert [(row["id"], row["split"]) for row in rows] == [(id, SPLITS[id]) for id in ids]
    for id, row in zip(ids, rows, strict=True):
        given, found = episode(id) if id == 5 else logged(id), store.read(id)
        assert (row["length"], row["return"]) == (id + 2, given["reward"].sum())
        assert row["ending"] == ("truncated" if id % 2 else "terminated")
        assert row["meta.success"] == given.pop("success", None)
        assert row["meta.task"] == given.pop("task", None)
        assert list(found.pop("note", [])) == list(given.pop("note", []))
        later = store.read(id, ["next_observation"])
        for name, values in given.pop("observation").items():
            assert_identical(found.pop(f"observation.{name}"), values[:-1])
            assert_identical(later[f"next_observation.{name}"], values[1:])
        assert found.keys() == given.keys()
        for name, values in given.items():
            assert_identical(found[name], values)


def test_it_opens_whole(old):
    assert upkeep.verify(old / "store")["problems"] == []
    assert_whole(store := rollstore.open(old / "store"), [1, 2, 4, 5])
    assert_whole(rollstore.open(old / "store", "first"), [0, 1, 2, 3, 4])
    [entry] = store.quarantine.to_pylist()
    assert (entry["source"], entry["start"], entry["check"]) == ("first.pkl", 5, "finite")
    assert [each["expired"] for each in upkeep.versions(old / "store")] == [False, True, False]


def test_it_knows_its_episodes_when_their_logs_come_again(old, work):
    """So digests have not changed, and what was retired or excluded stays out."""
    write_logs(work.logs, protocol=3)  # Other bytes, so that the ledger cannot know them.
    summary = rollstore.ingest(work.logs, old / "store")
    assert (summary["episodes"]["added"], summary["episodes"]["duplicate"]) == (0, 6)
    assert_whole(rollstore.open(old / "store"), [1, 2, 4, 5])


def test_it_can_be_kept_up(old):
    upkeep.restore(old / "store", [3])
    upkeep.compact(old / "store")
    upkeep.gc(old / "store", grace=0)
    assert_whole(rollstore.open(old / "store"), [1, 2, 3, 4, 5])


def test_a_seed_draws_the_segments_that_it_drew_then(old):
    loader = SegmentLoader(rollstore.open(old / "store"), 2, 3, seed=0)
    _, batch = next(loader), next(loader)
    assert batch["action"].tolist() == [[501, 502], [202, 203], [401, 402]]


def test_a_checkpoint_resumes_at_the_very_batch(old):
    buffer = ReplayBuffer.restore(old / "checkpoint")
    actions = np.concatenate([episode(number)["action"] for number in range(4)])
    assert buffer[:]["action"].tolist() == [*actions[1:], 400]
    (loader := prioritized(buffer)).load_state_dict(buffer.loader_state)
    batch = next(loader)
    assert batch.episode.tolist() == [2, 2, 3, 2, 3, 3]
    assert batch.start.tolist() == [0, 1, 1, 1, 2, 2]
    buffer.add_step({name: rows[0] for name, rows in buffer.read(4).items()}, env="left")
    assert len(buffer.read(4)["action"]) == 2
