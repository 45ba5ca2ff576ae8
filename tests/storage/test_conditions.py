import pickle

import numpy as np
import pyarrow.compute as pc
import pytest

import rollstore
from tests.support import episode, episodes


def ids(store):
    return store.episodes["id"].to_pylist()


def test_any_column_of_the_catalog_selects(work):
    extras = [{"success": True, "task": "lift"}, {"success": False}, {}, {"success": True}]
    endings = ["terminated", "truncated"] * 2
    work.read([episode(i, i + 2, endings[i]) | extras[i] for i in range(4)])
    store = work.store
    assert ids(store.select(where=(pc.field("return") > 2) & (pc.field("length") < 5))) == [1, 2]
    assert ids(store.select(where=pc.field("ending") == "truncated", ids=[0, 1])) == [1]
    assert ids(store.select(where=pc.field("meta.success"))) == [0, 3]
    assert ids(store.select(where=pc.field("meta.task") != "stack")) == [0]
    later = store.select(ids=[1, 2, 3])
    assert ids(later.select(where=later.episodes["meta.success"])) == [3]
    assert ids(pickle.loads(pickle.dumps(later.select(where=np.array([1, 0, 1]) > 0)))) == [1, 3]


def test_a_fraction_is_seeded_and_lies_within_a_larger_one(work):
    work.read(episodes(*[2] * 100))
    small, large = (ids(work.store.select(fraction=share, seed=3)) for share in (0.1, 0.5))
    assert (len(small), len(large), set(small) < set(large)) == (10, 50, True)
    assert ids(work.store.select(fraction=0.1, seed=3)) == small
    assert ids(work.store.select(fraction=0.1, seed=4)) != small
    assert len(work.store.select(fraction=0.001)) == 1
    assert len(work.store.select(ids=range(20), fraction=0.5)) == 10


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"where": pc.field("reward") > 0}, "The columns are 'id', 'length'"),
        ({"where": pc.field("length") + 1}, "cannot be applied"),
        ({"where": "return > 3"}, r"pyarrow\.compute\.field"),
        ({"where": [True]}, "2 booleans"),
        ({"fraction": 10}, "at most 1"),
    ],
)
def test_a_bad_condition_is_explained(work, options, words):
    work.read(episodes(2, 3))
    with pytest.raises(rollstore.RollstoreError, match=words):
        work.store.select(**options)
