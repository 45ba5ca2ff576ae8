from pathlib import Path

import pytest

import rollstore
from rollstore import upkeep
from tests.support import episodes


@pytest.fixture
def three(work):
    """Versions with one, two and three episodes, each from a file of its own."""
    for number in range(3):
        work.read(episodes(2, first=number), name=f"{number}.pkl")
    return work


def test_versions_are_listed_with_their_tags(three):
    named = {"tag": "paper", "version": 2}
    assert upkeep.tag(three.path, "paper", "2") == upkeep.tag(three.path, "paper", "paper") == named
    upkeep.exclude(three.path, [0])
    listed = [
        (v["version"], v["operation"], v["stored_episodes"], v["tags"])
        for v in upkeep.versions(three.path, last=3)
    ]
    assert listed == [(2, "ingest", 2, ["paper"]), (3, "ingest", 3, []), (4, "exclude", 3, [])]
    assert rollstore.open(three.path, "paper").version == 2
    assert upkeep.untag(three.path, "paper") == named
    with pytest.raises(rollstore.RollstoreError, match="no tag 'paper'"):
        rollstore.open(three.path, "paper")


def test_a_difference_names_episodes_sources_and_the_recipe(three):
    upkeep.exclude(three.path, [0])
    (three.logs / "1.pkl").unlink()
    three.ingest("[split]\ntrain = 0.0\ntest = 1.0", mirror=True)
    assert upkeep.diff(three.path, 2) == {
        "old": 2,
        "new": 5,
        "added": [2],
        "removed": [1],
        "excluded": [0],
        "restored": [],
        "resplit": [0],
        "labelled": [],
        "derived": [],
        "updated": [],
        "sources": ["1.pkl", "2.pkl"],
        "recipe_changed": True,
    }
    assert upkeep.diff(three.path, 4, 3)["restored"] == [0]


def test_a_rollback_is_a_new_version_and_no_id_is_used_again(three):
    for committed in (True, False):
        assert upkeep.rollback(three.path, 1) == {"version": 4, "committed": committed}
    assert three.store.episodes == rollstore.open(three.path, 1).episodes
    assert len(rollstore.open(three.path, 3)) == 3
    (three.logs / "1.pkl").unlink()
    three.ingest()
    assert (three.column("id"), three.column("source")) == ([0, 3], ["0.pkl", "2.pkl"])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda path: upkeep.tag(path, "12"), "not digits alone"),
        (lambda path: upkeep.tag(path, "../up"), "cannot be a tag"),
        (lambda path: upkeep.tag(path, "new", 9), "no version 9"),
        (lambda path: upkeep.tag(path, "first", 2), "names version 1"),
        (lambda path: upkeep.untag(path, "other"), "The tags are 'first'"),
        (lambda path: upkeep.rollback(path, 0), "no version 0"),
        (lambda path: upkeep.exclude(path, [1, 7]), "no episode with the id '7'"),
        (lambda path: upkeep.restore(path, 1), "list of episode ids"),
        (lambda path: upkeep.gc(path, keep=0, grace=0), "keep must be"),
        (lambda path: upkeep.gc(path, grace=7), "such as 30s"),
        (lambda path: upkeep.gc(path, grace=-1), "such as 30s"),
        (lambda path: upkeep.compact(path / "typo"), "There is no store"),
    ],
)
def test_arguments_are_checked_before_anything_changes(three, call, words):
    upkeep.tag(three.path, "first", 1)
    before = set(filter(Path.is_file, three.path.rglob("*")))
    with pytest.raises(rollstore.RollstoreError, match=words):
        call(three.path)
    assert set(filter(Path.is_file, three.path.rglob("*"))) == before
