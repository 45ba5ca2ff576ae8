import json
import shutil
from functools import partial

import numpy as np
import pytest

import rollstore
from rollstore import upkeep
from rollstore.loaders import ReplayBuffer, SegmentLoader
from rollstore.storage.store import selection_of
from tests.cameras import films, test_sidecars
from tests.support import assert_episodes, cli, episode, episodes, flat, flip_bit, noise


def part_of(path, episode, logged=True):
    selection = selection_of(rollstore.open(path).select(ids=[episode]))
    part = selection.snapshot.part(selection.parts.names[0])
    return path / "parts" / f"{(part.logged if logged else part).info.name}.zarr"


HARMS = {
    "a flipped bit": lambda part: flip_bit(part / "data/action/c.0", 3),
    "a lost shard": lambda part: (part / "data/observation/c.0.0").unlink(),
    "a short inventory": lambda part: (part / "zarr.json").write_text("{"),
    "a lost part": shutil.rmtree,
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("compacted", [False, True])
def test_a_damaged_part_is_restored_and_the_catalog_stays_as_it_was(work, harm, compacted):
    pieces = episodes(3, 5, 2, 4)
    work.read(pieces[:2], name="a.pkl")
    work.read(pieces[2:], name="b.pkl")
    upkeep.label(work.path, {1: {"grade": "good"}})
    if compacted:
        upkeep.compact(work.path)
    before = work.store.episodes
    HARMS[harm](part_of(work.path, 0))
    outcome = upkeep.repair(work.path)
    assert (outcome["restored"], outcome["lost"]) == ([0, 1, 2, 3] if compacted else [0, 1], [])
    assert work.store.episodes == before
    assert_episodes(work, pieces)
    assert upkeep.verify(work.path)["problems"] == []
    assert not work.ingest()["committed"]
    assert not upkeep.repair(work.path)["committed"]


def test_logs_are_read_with_their_recipe_and_excluded_episodes_come_back_too(work):
    work.read(flat(episodes(7, 3)), 'cut.max_length = 4\nfields.cast.reward = "float32"')
    upkeep.exclude(work.path, [2])
    shutil.rmtree(part_of(work.path, 0))
    assert upkeep.repair(work.path)["restored"] == [0, 1, 2]
    assert work.column("length") == [4, 3]
    assert upkeep.verify(work.path)["problems"] == []


def test_a_log_that_has_other_values_now_is_not_taken(work):
    work.read(pieces := episodes(3, 5))
    shutil.rmtree(part_of(work.path, 0))
    pieces[1]["rewards"] += 1
    work.save("log.pkl", pieces)
    done = cli("repair", work.path, "--json")
    assert (done.returncode, json.loads(done.stdout)["lost"]) == (1, [1])
    upkeep.exclude(work.path, [1])
    assert set(next(SegmentLoader(work.store, 2, 8)).episode.tolist()) == {0}
    assert upkeep.repair(work.path)["dropped"] == [1]
    assert upkeep.verify(work.path)["problems"] == []
    work.save("later.pkl", episodes(4, first=2))
    work.ingest()
    assert work.column("length") == [3, 4]  # The log's new version of it is excluded too.
    assert upkeep.compact(work.path)["committed"]


def test_logs_that_have_moved_are_found_once_they_are_ingested_there(work):
    work.read(pieces := episodes(3, 5))
    shutil.rmtree(part_of(work.path, 0))
    moved = work.logs.rename(work.folder / "moved")
    outcome = upkeep.repair(work.path)
    assert (outcome["committed"], outcome["lost"]) == (False, [0, 1])
    assert "log.pkl could not be read" in outcome["warnings"][0]
    rollstore.ingest(moved, work.path)
    assert upkeep.repair(work.path)["restored"] == [0, 1]
    assert_episodes(work, pieces)


def test_episodes_that_the_damage_spared_need_no_source(tmp_path):
    values = [noise(1024, 32, seed=seed) for seed in range(6)]  # Each fills one chunk.
    with rollstore.writer(path := tmp_path / "store") as writer:
        for each in values:
            writer.add({"observation": each})
    flip_bit(part_of(path, 0) / "data/observation/c.0.0", 300_000)
    outcome = upkeep.repair(path)
    assert (outcome["restored"], outcome["lost"]) == ([0, 1, 3, 4, 5], [2])
    for number in outcome["restored"]:
        assert np.array_equal(rollstore.open(path).read(number)["observation"], values[number])


def doubled(episode):
    return {"double": 2 * episode["action"]}


@pytest.mark.parametrize("logged", [True, False])
def test_derived_values_stay_or_are_derived_again(work, logged):
    work.read(episodes(3, 5))
    upkeep.derive(work.path, doubled, name="twice")
    shutil.rmtree(part_of(work.path, 0, logged))
    outcome = upkeep.repair(work.path)
    assert (outcome["restored"], bool(outcome["warnings"])) == ([0, 1], not logged)
    assert work.column("derived.twice") == [logged, logged]
    assert upkeep.derive(work.path, doubled, name="twice")["committed"] is not logged
    assert np.array_equal(work.store.read(1)["double"], 2 * work.store.read(1)["action"])
    assert upkeep.verify(work.path)["problems"] == []


def test_a_camera_is_restored_from_the_video_beside_its_log(work):
    work.save("ep_0.npz", test_sidecars.steps(films.shown_in(0, 5)))
    test_sidecars.put_camera(work.logs / "ep_0_top.mp4", films.shown_in(0, 5))
    work.ingest()
    shutil.rmtree(part_of(work.path, 0))
    assert upkeep.repair(work.path)["restored"] == [0]
    films.assert_aligned(work.store, [5], "camera.top")


def test_a_merged_store_is_restored_from_the_one_it_came_from(work, fresh):
    (first := fresh()).read(pieces := episodes(3, 5))
    rollstore.ingest(first.path, work.path)
    shutil.rmtree(part_of(work.path, 0))
    assert "2 episodes restored" in cli("repair", work.path).stdout
    assert_episodes(work, pieces)


def test_damage_outside_the_parts_is_reported(work):
    work.read(episodes(3))
    work.read(episodes(3, 5))
    flip_bit(work.path / "versions/00000001.json", 60)
    done = cli("repair", work.path)
    assert done.returncode == 1
    assert "00000001.json" in done.stdout


def test_an_excluded_episode_is_not_dropped_while_its_log_is_only_away(work):
    work.read(pieces := episodes(3, 5))
    upkeep.exclude(work.path, [1])
    shutil.rmtree(part_of(work.path, 0))
    away = work.logs.rename(work.folder / "away")
    outcome = upkeep.repair(work.path)
    assert (outcome["lost"], outcome["dropped"]) == ([0, 1], [])
    away.rename(work.logs)
    assert upkeep.repair(work.path)["restored"] == [0, 1]
    upkeep.restore(work.path, [1])
    assert_episodes(work, pieces)


@pytest.mark.parametrize("layout", [list, flat, partial(flat, twin=True)])
def test_an_unfinished_episode_is_restored_from_a_log_that_has_grown(work, layout):
    work.read(layout([episode(0, 3), episode(1, 4, "none")]))
    shutil.rmtree(part_of(work.path, 0))
    work.save("log.pkl", layout(episodes(3, 6, 2)))
    assert upkeep.repair(work.path)["restored"] == [0, 1]
    assert upkeep.verify(work.path)["problems"] == []
    work.ingest()
    assert work.column("length") == [3, 6, 2]


def test_what_a_checkpoint_has_lost_gets_advice_that_can_be_followed(tmp_path):
    (buffer := ReplayBuffer(100)).add({"observation": np.arange(5)})
    buffer.checkpoint(path := tmp_path / "checkpoints")
    shutil.rmtree(part_of(path, 0))
    outcome = upkeep.repair(path)
    assert outcome["lost"] == [0]
    assert "into a new folder" in outcome["warnings"][0]
