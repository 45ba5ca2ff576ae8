"""A recipe's drop, rename and cast, for episodes whose logs are gone."""

import numpy as np
import pytest

import rollstore
from rollstore import upkeep
from rollstore.loaders import SegmentLoader
from tests.support import episodes, flat, rows

EDITS = """
    [fields]
    drop = ["extra", "operator"]
    rename = {action = "torque"}
    cast = {observation = "float16", torque = "int32"}
"""


def log_of(*lengths, first=0):
    pieces = episodes(*lengths, first=first)
    return [each | {"extra": each["rewards"], "operator": "A"} for each in pieces]


@pytest.fixture
def gone(work):
    work.read(log_of(*[3] * 8), "split.val = 0.5")
    (work.logs / "log.pkl").unlink()
    return work


def test_they_give_what_reading_the_logs_again_would(gone, fresh):
    upkeep.exclude(gone.path, [7])
    upkeep.label(gone.path, {1: {"good": True}})
    kept = ("id", "split", "source", "meta.good")
    before = list(map(gone.column, kept))
    assert gone.ingest(f"split.val = 0.5\n{EDITS}")["episodes"]["replaced"] == 8
    (again := fresh()).read(log_of(*[3] * 7), EDITS)
    assert gone.column("digest") == again.column("digest")
    assert list(map(gone.column, kept)) == before
    assert "meta.operator" not in gone.store.episodes.column_names
    assert upkeep.diff(gone.path, 3)["updated"] == list(range(8))
    assert upkeep.verify(gone.path)["problems"] == []
    gone.read(log_of(*[3] * 9))
    assert (gone.summary["episodes"]["added"], gone.summary["episodes"]["duplicate"]) == (1, 8)


def test_a_rename_can_be_changed_and_undone(gone):
    before = gone.column("digest")
    for name in ("torque", "force"):
        gone.ingest(f'fields.rename.action = "{name}"')
        assert gone.store.read(0)[name].tolist() == [1, 2, 3]
    gone.ingest("")
    assert gone.column("digest") == before


def test_they_reach_what_a_log_has_overwritten_and_a_writers_episodes(work):
    log = flat(episodes(4, 4, 4), twin=True)
    work.read(rows(log, 0, 8), "cut.max_length = 3")
    with rollstore.writer(work.path) as writer:
        writer.add({"observation": np.ones((2, 2), "f4"), "action": [0, 0], "reward": [0.0, 0.0]})
    work.save("log.pkl", rows(log, 6))
    work.ingest('cut.max_length = 3\nfields.rename.action = "torque"')
    found = [work.store.read(i)["torque"] for i in work.column("id")]
    assert sorted(np.concatenate(found)) == [0, 0, *log["actions"]]
    work.read(log, name="whole.pkl")
    assert work.store.num_steps == 14


def test_derived_fields_stay_and_a_loader_follows(gone):
    upkeep.derive(gone.path, lambda episode: {"reward": -episode["reward"]}, name="negated")
    loader = SegmentLoader(gone.store, 3, 8, fields=["action", "reward"], placement="device")
    returns = gone.column("return")
    gone.ingest('fields.drop = ["extra"]')
    assert loader.refresh()
    assert (gone.column("return"), "extra" in gone.store.fields) == (returns, False)
    assert next(loader)["reward"].max() < 0
    assert upkeep.verify(gone.path)["problems"] == []


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ('fields.cast.action = "int8"', "which int8 cannot"),
        ('fields.rename.action = "extra"', "a name that is taken"),
    ],
)
def test_an_edit_that_does_not_fit_commits_nothing(gone, recipe, words):
    before = sorted(gone.path.rglob("*.*"))
    with pytest.raises(rollstore.RollstoreError, match=rf"stored episodes of log\.pkl.*{words}"):
        gone.ingest(recipe)
    assert sorted(gone.path.rglob("*.*")) == before
