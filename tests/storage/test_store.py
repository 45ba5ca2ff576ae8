import json
import pickle

import numpy as np
import pytest

import rollstore
from tests.support import assert_identical, episode, episodes, flat


def test_an_open_store_is_pinned_to_its_version(work):
    work.read(episodes(2, 3))
    first = work.store
    work.read(episodes(2, 3, 4))
    assert (first.version, len(first), first.num_steps) == (1, 2, 5)
    assert (work.store.version, len(work.store), work.store.num_steps) == (2, 3, 9)
    assert rollstore.open(work.path, version=1).episodes == first.episodes


def test_the_catalog_has_the_public_columns(work):
    work.read([{**episode(0, 2), "task": "lift"}])
    [row] = work.store.episodes.to_pylist()
    assert list(row) == [
        "id",
        "length",
        "return",
        "ending",
        "split",
        "source",
        "digest",
        "meta.task",
    ]
    assert len(bytes.fromhex(row["digest"])) == 16


def test_selections_have_the_same_interface(work):
    work.read(flat(episodes(*range(1, 41))), "split.val = 0.5")
    train, val = (work.store.select(split=split) for split in ("train", "val"))
    assert len(train) + len(val) == 40
    assert train.num_steps + val.num_steps == work.store.num_steps
    assert set(val.episodes["split"].to_pylist()) == {"val"}
    ids = val.episodes["id"].to_pylist()
    few = val.select(ids=[ids[3], ids[1]])
    assert few.episodes == val.episodes.take([1, 3])
    assert few.read(ids[3])["action"][0] == 1000 * ids[3] + 1
    with pytest.raises(rollstore.RollstoreError, match="no episode with id"):
        train.read(ids[0])
    empty = val.select(split="train")
    assert (len(empty), empty.num_steps, len(empty.episodes)) == (0, 0, 0)


def test_a_store_can_be_moved_and_pickled(work):
    work.read(episodes(2, 3))
    moved = rollstore.open(work.path.rename(work.folder / "moved")).select(ids=[1])
    assert_identical(pickle.loads(pickle.dumps(moved)).read(1)["action"], np.arange(1001, 1004))


def test_a_group_stands_for_its_nested_fields(work):
    one = episode(0, 2)
    work.read([{**one, "observations": {"a": one["observations"], "b": np.arange(3)}}])
    found = work.store.read(0, fields=["next_observation"])
    assert list(found) == ["next_observation.a", "next_observation.b"]
    assert found["next_observation.b"].tolist() == [1, 2]


def test_a_missing_final_observation_is_masked_and_never_the_next_episodes_first(work):
    work.read(flat(episodes(3, 2)))
    following = work.store.read(0, fields=["next_observation"])["next_observation"]
    assert following[:, 0].tolist() == [1.5, 2.5, None]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda work: rollstore.open(work.logs), "There is no store at"),
        (lambda work: rollstore.open(work.path, version=2), "no version 2"),
        (lambda work: rollstore.open("gs://bucket/store"), "is a URL"),
        (lambda work: work.store.read(0, ["observations"]), "Did you mean 'observation'"),
        (lambda work: work.store.read(-1), "no episode with id -1"),
        (lambda work: work.store.read("0"), "is an integer"),
        (lambda work: work.store.select(split="validation"), "The splits are"),
    ],
)
def test_mistakes_are_explained(work, call, words):
    work.read(episodes(2))
    with pytest.raises(rollstore.RollstoreError, match=words):
        call(work)


def test_a_newer_format_is_refused_by_name(work):
    work.read(episodes(2))
    (work.path / "versions/00000002.json").write_text(json.dumps({"format_version": 3}))
    for call in (lambda: work.store, lambda: rollstore.ingest(work.logs, work.path)):
        with pytest.raises(rollstore.RollstoreError, match="format version 3"):
            call()


def test_a_store_says_what_it_holds(work):
    work.read(episodes(3, 1))
    assert "version 1: 2 episodes, 4 steps; action int64 (), observation" in repr(work.store)
    assert "a selection: 1 episode, 1 step;" in repr(work.store.select(ids=[1]))
