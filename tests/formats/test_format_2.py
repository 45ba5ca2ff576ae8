"""Stores with layers and cameras, which release 0.2.0 wrote."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import rollstore
from rollstore import upkeep
from rollstore.loaders import SegmentLoader
from rollstore.storage.manifest import FORMAT_VERSION
from tests.cameras import films
from tests.formats.format_2 import FRAMES, depth, log, relabel, value, write_camera_log
from tests.support import assert_identical

# For each id, its steps and its split. Ids 2 and 3 are the pieces of the excluded recording.
PIECES = {
    0: (0, 3, "val"),
    1: (3, 5, "val"),
    4: (10, 13, "train"),
    5: (13, 15, "train"),
    6: (15, 17, "val"),
}


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(Path(__file__).with_name("2"), tmp_path / "2")


def formats_of(path):
    manifests = sorted(path.glob("versions/*.json"))
    return [json.loads(each.read_text())["format_version"] for each in manifests]


def assert_derived(store, pieces):
    rows = store.episodes.to_pylist()
    assert [row["id"] for row in rows] == list(pieces)
    for row, (first, stop, split) in zip(rows, pieces.values(), strict=True):
        found, given, steps = store.read(row["id"]), log(first, stop), np.arange(first, stop)
        assert_identical(found["observation"], given["observations"])
        assert_identical(found["action"], given["actions"])
        assert_identical(found["reward"], -np.float64(steps))
        assert_identical(found["value"], np.float32(steps / 4 - steps))
        assert (row["split"], row["return"], row["meta.first"]) == (split, -steps.sum(), first)
        assert row["meta.success"] == (True if first == 0 else None)
        assert row["meta.note"] == ("é" if first == 15 else None)


def assert_filmed(store, count):
    assert store.episodes["id"].to_pylist() == list(range(count))
    for number in range(count):
        found, shown = store.read(number), films.shown_in(number, FRAMES)
        for camera in ("observation.top", "observation.wrist", "camera.side"):
            assert films.numbers(found[camera]) == shown
        assert_identical(found["observation.depth"], np.stack(list(map(depth, shown)))[..., None])
        [later] = store.read(number, ["next_observation.top"]).values()
        assert films.numbers(later) == [each + 1 for each in shown]


def test_every_format_has_a_folder_of_stores():
    for version in range(1, FORMAT_VERSION + 1):
        stores = Path(__file__).with_name(str(version)).iterdir()
        assert max(each for store in stores for each in formats_of(store)) == version


def test_layers_and_labels_open_whole(old):
    verified = upkeep.verify(old / "layers")
    assert verified["problems"] == verified["warnings"] == []
    assert_derived(rollstore.open(old / "layers"), PIECES)
    assert formats_of(old / "layers") == [1, 1, 1, 2, 2]
    before = rollstore.open(old / "layers", "labelled")
    assert_identical(before.read(4)["reward"], log(10, 13)["rewards"])


def test_its_recordings_are_known_in_a_longer_snapshot_which_is_then_derived(old, work):
    """The open episode grows in its split and with its label, and the excluded one stays out."""
    (work.logs / "snapshot.pkl").write_bytes(pickle.dumps(log(0, 20)))
    rollstore.ingest(work.logs, old / "layers")
    assert upkeep.derive(old / "layers", relabel, name="reward-v1")["episodes"] == 2
    upkeep.derive(old / "layers", value, name="value-v1")
    grown = {id: PIECES[id] for id in (0, 1, 4, 5)} | {7: (15, 18, "val"), 8: (18, 20, "val")}
    assert_derived(rollstore.open(old / "layers"), grown)
    assert upkeep.verify(old / "layers")["problems"] == []


def test_cameras_open_whole(old):
    assert upkeep.verify(old / "cameras")["problems"] == []
    assert_filmed(store := rollstore.open(old / "cameras"), 2)
    batch = next(SegmentLoader(store, 1, 8, fields=["camera.side", "action"]))
    assert films.numbers(batch["camera.side"]) == batch["action"][..., 0].tolist()


def test_cameras_are_known_when_their_logs_come_again_beside_a_new_one(old):
    """So the digests of frames have not changed."""
    logs = old / "camera-logs"
    for path in logs.glob("*.pkl"):  # Other bytes, so that the ledger cannot know them.
        path.write_bytes(pickle.dumps(pickle.loads(path.read_bytes()), 3))
    write_camera_log(logs, 2)
    counts = rollstore.ingest(logs, old / "cameras")["episodes"]
    assert (counts["added"], counts["duplicate"]) == (1, 2)
    assert upkeep.compact(old / "cameras")["parts_after"] == 1
    upkeep.gc(old / "cameras", grace=0)
    assert_filmed(rollstore.open(old / "cameras"), 3)
