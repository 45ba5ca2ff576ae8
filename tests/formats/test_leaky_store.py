"""A store of the first release gains recordings, and none of its splits moves."""

import shutil
from collections import defaultdict
from pathlib import Path

import pytest

from rollstore import upkeep
from tests.formats.leaky_store import RECIPE, log, write_logs


@pytest.fixture
def old(work):
    shutil.copytree(Path(__file__).parent / "0.1.0/leaky", work.path)
    write_logs(work.logs)
    return work


def splits_by_id(work):
    return dict(zip(work.column("id"), work.column("split"), strict=True))


def splits_by_recording(work):
    found = defaultdict(set)
    for episode, split in splits_by_id(work).items():
        found[int(work.store.read(episode)["action"][0]) // 4].add(split)
    return found


def leaks(work):
    return sum(len(splits) > 1 for splits in splits_by_recording(work).values())


def test_verify_warns_of_its_leaks_and_a_new_salt_mends_them(old):
    before = splits_by_id(old)
    assert "more than one split" in upkeep.verify(old.path)["warnings"][0]
    assert old.ingest()["episodes"]["added"] == 0
    assert splits_by_id(old) == before
    [warning] = upkeep.verify(old.path)["warnings"]
    assert leaks(old) > 2
    assert warning.startswith(f"{leaks(old)} recordings")
    old.ingest(f'split.salt = "again"\n{RECIPE}')
    assert (leaks(old), upkeep.verify(old.path)["warnings"]) == (0, [])
    assert splits_by_id(old).keys() == before.keys()


def test_an_exclusion_covers_both_versions_before_any_ingestion(old):
    upkeep.exclude(old.path, [0])
    assert 0 not in splits_by_recording(old)


def test_its_open_episode_is_known_in_a_longer_snapshot(old):
    before, steps = splits_by_recording(old), old.store.num_steps
    old.read(log(200, 208), name="snapshot.pkl")
    assert (splits_by_recording(old), old.store.num_steps) == (before, steps + 2)


def test_pieces_in_two_splits_stay_there_under_a_new_recipe(old):
    old.ingest()
    before = sorted(zip(old.column("return"), old.column("split"), strict=True))
    old.ingest(f'fields.cast.action = "int32"\n{RECIPE}')
    assert old.store.fields["action"].dtype == "int32"
    assert sorted(zip(old.column("return"), old.column("split"), strict=True)) == before
