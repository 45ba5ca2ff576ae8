import numpy as np
import pytest

import rollstore
from tests.support import episodes, flat, rows

LIMIT = "cut.time_limit = 4"
WIDER = 'roles.observation = "wide"'


def log_of(*lengths, first=0):
    log = flat(episodes(*lengths, first=first), without=["truncated"])
    return {"dones": log.pop("terminated"), "wide": np.tile(log["observations"], 2), **log}


def test_the_store_remembers_its_recipe(work):
    work.read(log_of(4), LIMIT)
    work.read(log_of(4, first=1), name="later.pkl")
    assert work.column("ending") == ["truncated"] * 2
    assert not work.ingest(LIMIT)["committed"]


def test_a_new_recipe_replaces_episodes_in_one_commit_even_of_sources_not_named(work):
    named = work.save("a.pkl", log_of(4, 2))
    work.read(log_of(3, 4, first=2))
    summary = rollstore.ingest([named], work.path, recipe=work.recipe(WIDER))
    assert (summary["version"], summary["episodes"]["replaced"], len(work.store)) == (2, 4, 4)
    assert work.store.fields["observation"].shape == (4,)
    assert rollstore.open(work.path, 1).read(0)["observation"].shape == (4, 2)


def test_episodes_that_cannot_be_read_again_stay(work):
    work.save("gone.pkl", log_of(4))
    work.read(log_of(4, first=1))
    (work.logs / "gone.pkl").unlink()
    work.ingest(LIMIT)
    assert work.column("ending") == ["done", "truncated"]


@pytest.mark.parametrize("lose", ["deleted", "overwritten", "ring"])
def test_a_recipe_that_would_mix_schemas_is_refused(work, lose):
    work.save("other.pkl", log_of(2, first=9))
    work.read(log_of(4, 3))
    if lose == "deleted":
        (work.logs / "log.pkl").unlink()
    else:
        work.read(log_of(5, first=2) if lose == "overwritten" else rows(log_of(4, 3), 2))
    before = sorted(work.path.rglob("*.*"))
    with pytest.raises(rollstore.RollstoreError, match=r"'log\.pkl' cannot be read again"):
        work.ingest(WIDER)
    assert sorted(work.path.rglob("*.*")) == before


def test_file_and_recipe_change_together(work):
    log = log_of(4, 3, 5)
    work.read(rows(log, 0, 6))
    work.read(log, WIDER)
    assert work.column("length") == [4, 3, 5]
    assert (work.summary["episodes"]["replaced"], work.summary["episodes"]["added"]) == (2, 1)


def test_a_file_moves_and_the_recipe_changes_together(work):
    work.read(log_of(4, 3))
    (work.logs / "log.pkl").rename(work.logs / "moved.pkl")
    assert work.ingest(WIDER)["episodes"]["replaced"] == len(work.store) == 2


def test_a_recipe_that_reads_nothing_is_not_remembered(work):
    work.read(log_of(4))
    with pytest.raises(rollstore.IngestError, match="Did you mean 'wide'"):
        work.ingest('roles.observation = "wied"')
    assert not work.ingest()["committed"]


def test_new_split_fractions_need_no_source(work):
    work.read(log_of(*[2] * 50))
    summary = work.ingest("[split]\ntrain = 0.0\nval = 0.0\ntest = 1.0")
    assert summary["rows"]["read"] == 0
    assert (work.column("split"), work.column("id")) == (["test"] * 50, list(range(50)))


def test_an_unrelated_change_does_not_put_the_schema_to_a_new_vote(work):
    work.read(log_of(2, 3))
    odd = log_of(2, 2, 2, first=2)
    work.read({**odd, "observations": np.float64(odd["observations"])}, name="odd.pkl")
    work.ingest("cut.time_limit = 1000")
    assert work.column("length") == [2, 3]


@pytest.mark.parametrize(
    ("wide", "words"), [(np.ones((4, 9)), "would lose"), (np.full((4, 4), np.nan), "no episodes")]
)
def test_a_recipe_that_would_lose_stored_episodes_is_refused(work, wide, words):
    if words == "would lose":
        work.save("a.pkl", log_of(2, 3, first=1))
    work.read({**log_of(4), "wide": wide})
    with pytest.raises(rollstore.RollstoreError, match=words):
        work.ingest(WIDER)
    assert work.store.version == 1


def test_bounds_remove_episodes_and_lifting_them_brings_them_back(work):
    work.read(log_of(2, 5))
    assert work.ingest("bounds.length.min = 3")["episodes"]["removed"] == 1
    assert work.ingest("")["episodes"]["added"] == 1


def test_a_file_that_moves_away_and_back_is_not_taken_for_unchanged(work):
    work.read(log_of(4))
    (work.logs / "log.pkl").rename(work.logs / "moved.pkl")
    work.ingest(WIDER)
    (work.logs / "moved.pkl").rename(work.logs / "log.pkl")
    work.ingest("")
    assert (len(work.store), work.store.fields["observation"].shape) == (1, (2,))


def test_kept_copies_can_move_together(work):
    work.save("a.pkl", log_of(4))
    work.read(log_of(4), 'duplicates = "keep"')
    work.logs = work.logs.rename(work.folder / "elsewhere")
    work.ingest()
    assert work.ingest(f'duplicates = "keep"\n{WIDER}')["episodes"]["replaced"] == 2
