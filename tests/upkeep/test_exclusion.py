import pytest

import rollstore
from rollstore import upkeep
from rollstore.loaders import SegmentLoader
from tests.support import episodes, flat, rows


def served(work):
    return [work.store.read(i)["action"].tolist() for i in work.column("id")]


def ingest(work, recipe=None):
    return rollstore.ingest(work.logs, work.path, recipe=work.recipe(recipe))


def test_an_excluded_episode_is_not_served_until_it_is_restored(work):
    work.read(episodes(2, 3))
    loader = SegmentLoader(work.store, 1, 64)
    for committed in (True, False):
        commit = upkeep.exclude(work.path, [0], reason="wobbly")
        assert commit == {"version": 2, "committed": committed}
    assert (work.column("id"), work.store.num_steps, loader.refresh()) == ([1], 3, True)
    assert set(next(loader).episode.tolist()) == {1}
    with pytest.raises(rollstore.RollstoreError, match="no episode with id 0"):
        work.store.read(0)
    upkeep.compact(work.path)
    upkeep.gc(work.path, grace=0)
    upkeep.restore(work.path, [0])
    assert served(work) == [[1, 2], [1001, 1002, 1003]]


def test_it_stays_out_when_its_log_grows_or_is_copied(work):
    log = flat(episodes(2, 4, 2))
    work.read(rows(log, 0, 4))
    upkeep.exclude(work.path, [0, 1])
    work.save("log.pkl", log)
    work.save("twice.pkl", flat(episodes(2) * 2))
    ingest(work)
    assert served(work) == [[2001, 2002]]


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ("[fields.cast]\naction = 'int32'", [[1, 2], [2001, 2002]]),
        ("[cut]\nmax_length = 2", [[1, 2], [2001, 2002]]),
        ("[split]\nfixed = 'test'", [[1, 2], [2001, 2002]]),
    ],
)
def test_it_stays_out_under_a_new_recipe(work, recipe, expected):
    work.read(flat(episodes(2, 4, 2)))
    upkeep.exclude(work.path, [1])
    assert ingest(work, recipe)["committed"]
    assert served(work) == expected


@pytest.mark.parametrize("name", ["a copy.pkl", "moved.pkl"])
def test_it_stays_out_when_a_copy_or_a_moved_log_is_cut_anew(work, name):
    work.read(log := flat(episodes(2, 4, 2)))
    upkeep.exclude(work.path, [1])
    work.save(name, log)
    if name == "moved.pkl":
        (work.logs / "log.pkl").unlink()
    ingest(work)
    ingest(work, "[cut]\nmax_length = 2")
    assert served(work) == [[1, 2], [2001, 2002]]


def test_it_stays_out_after_a_spell_of_absence(work):
    work.save("other.pkl", episodes(2, first=2))
    work.read(log := episodes(2, 4))
    upkeep.exclude(work.path, [1])
    ingest(work, "[bounds.length]\nmax = 3")
    ingest(work, "")
    (work.logs / "log.pkl").unlink()
    rollstore.ingest(work.logs, work.path, mirror=True)
    work.save("log.pkl", log)
    ingest(work)
    assert served(work) == [[2001, 2002], [1, 2]]
