import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
import zarr

import rollstore
from rollstore import upkeep
from rollstore.storage.catalog import tables
from tests.support import ROOT, episode, episodes


@pytest.fixture
def logged(work):
    """Three episodes, whose log has a boolean, an integer and some text for each."""
    work.read([episode(n, 2) | {"success": False, "stars": n, "by": "log"} for n in range(3)])
    return work


def test_a_label_is_one_version_that_wins_over_the_log_and_changes_nothing_else(logged):
    upkeep.exclude(logged.path, [2])
    before = logged.store
    for committed in (True, False):
        commit = upkeep.label(logged.path, {1: {"success": True}, 2: {"success": True}})
        assert commit == {"version": 3, "committed": committed}
    assert logged.column("meta.success") == [False, True]
    assert logged.store.episodes.drop("meta.success") == before.episodes.drop("meta.success")
    assert upkeep.versions(logged.path)[-1]["operation"] == "label 'success'"
    changes = upkeep.diff(logged.path, 2)
    assert {key: ids for key, ids in changes.items() if ids} == {
        "old": 2,
        "new": 3,
        "labelled": [1, 2],
    }
    upkeep.restore(logged.path, [2])
    assert logged.column("meta.success") == [False, True, True]
    upkeep.rollback(logged.path, 1)
    assert logged.column("meta.success") == [False] * 3
    assert upkeep.diff(logged.path, 4)["labelled"] == [1, 2]


def test_labels_add_up_and_none_takes_a_value_away(logged):
    upkeep.label(logged.path, {0: {"note": "a", "typo": 1}, 1: {"note": "b"}})
    upkeep.label(logged.path, {0: {"meta.note": "c", "typo": None, "by": None}})
    assert logged.column("meta.note") == ["c", "b", None]
    assert logged.column("meta.by") == [None, "log", "log"]
    assert "meta.typo" not in logged.store.episodes.column_names


def test_labels_survive_new_logs_compact_gc_and_export(logged):
    logged.read(episodes(2, first=3), name="more.pkl")
    upkeep.label(logged.path, {n: {"note": f"<b>{n}</b>"} for n in range(4)})
    logged.read(episodes(2, first=4), name="most.pkl")
    assert upkeep.compact(logged.path)["committed"]
    assert upkeep.gc(logged.path, grace=0)["expired"]
    notes = [f"<b>{n}</b>" for n in range(4)]
    assert logged.column("meta.note") == [*notes, None]
    assert upkeep.verify(logged.path)["problems"] == []
    labelled = logged.store.select(where=pc.field("meta.note").is_valid())
    rollstore.export(labelled, logged.folder / "out.zarr", format="zarr2")
    assert zarr.open_group(logged.folder / "out.zarr")["meta/note"][:].tolist() == notes
    rollstore.export(logged.store, logged.folder / "out-v0", format="minari")
    with h5py.File(logged.folder / "out-v0/data/main_data.hdf5") as file:
        assert file["episode_3"].attrs["note"] == notes[3]


def test_the_report_shows_labels_as_text(logged):
    upkeep.label(logged.path, {0: {"<i>key": "<b>value"}})
    rollstore.report(logged.path, out := logged.folder / "report.html")
    page = out.read_text()
    assert all(words in page for words in ("label &#39;&lt;i&gt;key&#39;", "&lt;b&gt;value"))
    assert "<i>key" not in page


@pytest.mark.parametrize(
    ("key", "value", "column", "kind"),
    [
        ("success", 1, [True, False, False], pa.bool_()),
        ("success", np.True_, [True, False, False], pa.bool_()),
        ("stars", 5.0, [5, 1, 2], pa.int64()),
        ("stars", torch.tensor(0.5), [0.5, 1, 2], pa.float64()),
        ("by", np.str_("007"), ["007", "log", "log"], pa.string()),
        ("goal", np.array([1, 2]), [[1, 2], None, None], pa.list_(pa.int64())),
    ],
)
def test_a_label_takes_the_type_of_its_column(logged, key, value, column, kind):
    upkeep.label(logged.path, {np.int64(0): {key: value}})
    found = logged.store.episodes[f"meta.{key}"]
    assert (found.to_pylist(), found.type) == (column, kind)


def test_replacing_every_value_can_change_the_type_in_all_files(work, monkeypatch):
    monkeypatch.setattr(tables, "FILE_ROWS", 2)
    work.read([episode(0, 2) | {"grade": "A"}, *episodes(2, 2, 2, 2, first=1)])
    upkeep.label(work.path, {0: {"grade": 1}, 4: {"grade": 2, "by": {"team": "red"}}})
    assert work.column("meta.grade") == [1, None, None, None, 2]
    assert work.column("meta.by.team") == [None] * 4 + ["red"]


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ({0: {"a": 1}, 7: {"a": 1}, 2**70: {}}, "no episode with the id '7', '1180"),
        ({"0": {"a": 1}}, "must be a whole number"),
        ({True: {"a": 1}}, "must be a whole number"),
        ({0: True}, "must be a dict such as"),
        ([{"id": 0}], "must be a dict such as"),
        ({0: {"meta.": 1}}, "must be a name"),
        ({0: {"split": "val"}}, "cannot change an episode's 'split'"),
        ({0: {"a": 1, "meta.a": 2}}, "two labels"),
        ({0: {"a": float("nan")}}, "finite number"),
        ({0: {"a": 2**63}}, "of 64 bits"),
        ({0: {"a": b"bytes"}}, "Make it text"),
        ({0: {"a": "\ud800"}}, "Make it text"),
        ({0: {"a": np.zeros((65, 64))}}, "up to 4,096"),
        ({0: {"a": 1}, 1: {"a": "one"}}, "1 for episode 0 and 'one' for episode 1"),
        ({0: {"a": [1, "one"]}}, "mix types"),
        ({0: {"success": "yes"}}, "such as False, and the labels have 'yes' for episode 0"),
        ({0: {"success": 0.5}}, "such as False"),
        ({0: {"stars": "3"}}, "such as 1"),
        ({0: {"stars": [3]}}, "such as 1"),
        ({0: {"by": 7}}, "such as 'log'"),
    ],
)
def test_bad_labels_are_explained_and_commit_nothing(logged, labels, words):
    with pytest.raises(rollstore.RollstoreError, match=words):
        upkeep.label(logged.path, labels)
    assert logged.store.version == 1


def test_racing_labellers_lose_nothing(logged):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: upkeep.label(logged.path, {0: {f"k{n}": n}}), range(8)))
    assert [logged.column(f"meta.k{n}")[0] for n in range(8)] == list(range(8))
    manifest = json.loads((logged.path / "versions/00000009.json").read_text())
    assert manifest["format_version"] == 1


def test_a_store_from_before_there_were_labels_takes_them(work):
    shutil.copytree(ROOT / "tests/formats/1/store", work.path)
    before, first = work.store, work.column("id")[0]
    upkeep.label(work.path, {first: {"checked": True}})
    assert work.store.episodes.drop("meta.checked") == before.episodes
    assert work.column("meta.checked") == [True] + [None] * (len(before) - 1)
    assert upkeep.diff(work.path, before.version)["labelled"] == [first]
