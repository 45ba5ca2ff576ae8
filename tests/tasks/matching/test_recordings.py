"""What becomes of each kind of version of a recording."""

import shutil

import numpy as np
import pytest

import rollstore
from rollstore import upkeep
from rollstore.storage.store import selection_of
from rollstore.tasks.matching import matcher
from tests.support import episode, episodes, flat, rows, unflagged

HALVES = "split.val = 0.5\n"


def counts(summary):
    return {name: count for name, count in summary["episodes"].items() if count}


def splits(work):
    """By the number of each served episode's recording, its splits."""
    found = {}
    for each, split in zip(work.column("id"), work.column("split"), strict=True):
        found.setdefault((int(work.store.read(each)["action"][0]) - 1) // 1000, set()).add(split)
    return found


def actions(work):
    return sorted(a for each in work.column("id") for a in work.store.read(each)["action"].tolist())


def ring(log, stop, size):
    """A ring of this size, after that many steps."""
    slots = np.argsort(np.arange(stop - size, stop) % size)
    held = {key: values[slots] for key, values in rows(log, stop - size, stop).items()}
    return {**held, "ptr": stop % size, "size": size, "max_size": size}


def game(*moves, ending="terminated"):
    """An episode of a deterministic game, whose state is the sum of the moves."""
    last = np.arange(len(moves)) == len(moves) - 1
    return {
        "observations": np.float32(np.cumsum([0, *moves]))[:, None],
        "actions": np.array(moves),
        "rewards": np.ones(len(moves)),
        "terminated": last & (ending == "terminated"),
        "truncated": last & (ending == "truncated"),
    }


@pytest.mark.parametrize("change", [{"value": np.ones(3)}, {"rewards": np.zeros(3)}])
def test_a_sources_episodes_take_its_new_annotations(work, change):
    work.read(log := episodes(*[3] * 12), f'checks.time_limit = "off"\n{HALVES}')
    before = splits(work)
    upkeep.label(work.path, {1: {"good": True}})
    [first, *_] = work.read([each | change for each in log])
    assert (counts(work.summary), work.warnings, splits(work)) == ({"replaced": 12}, "", before)
    assert work.column("meta.good") == [None, True, *[None] * 10]
    assert first["reward"].sum() == 0 if "rewards" in change else "value" in first
    [first, *_] = work.read(log)
    assert (len(work.store), first["reward"].sum(), "value" in first) == (12, 3, False)


def test_other_rewards_from_another_source_are_kept_too_in_one_split(work):
    work.read(log := episodes(*[3] * 12), HALVES)
    before = splits(work)
    work.read([each | {"rewards": np.zeros(3)} for each in log], name="sparse.pkl")
    assert (len(work.store), splits(work)) == (24, before)
    assert "sparse.pkl: 12 recordings of it also came from 'log.pkl'" in work.warnings
    assert "differ in 'reward'" in work.warnings
    (work.logs / "log.pkl").unlink()
    work.ingest(mirror=True)
    assert (work.column("return"), splits(work)) == ([0] * 12, before)


def test_old_rewards_stay_while_a_backup_gives_them(work):
    work.save("backup.pkl", log := episodes(3))
    work.read(log)
    work.read([log[0] | {"rewards": np.zeros(3)}])
    assert (work.column("return"), "Both are kept" in work.warnings) == ([3, 0], True)


def test_bookkeeping_alone_makes_no_new_episode(work):
    def numbered(pieces):
        return (log := flat(pieces)) | {"index": np.arange(len(log["actions"]))}

    work.read(numbered(episodes(3, 4, 5)))
    work.read(numbered(episodes(4, 5, first=1)))
    work.read(numbered(episodes(5, first=2)), name="another.pkl")
    assert work.column("id") == [0, 1, 2]


def test_per_episode_values_follow_the_source_that_changed_and_labels_win(work):
    def log(**values):
        return [each | values for each in episodes(2, 2)]

    work.save("backup.pkl", log(task="teh cup", done_by="yes"))
    work.read(log(task="teh cup", done_by="yes"))
    upkeep.label(work.path, {1: {"task": "a label"}})
    work.read(log(task="the cup", done_by=7))
    assert upkeep.diff(work.path, 2)["updated"] == work.column("id") == [0, 1]
    assert work.column("meta.done_by") == [7, 7]
    for recipe in (None, "cut.time_limit = 99", 'fields.cast.action = "int32"'):
        work.ingest(recipe)
        assert work.column("meta.task") == ["the cup", "a label"]


def test_a_source_takes_away_a_value_that_only_it_gave(work):
    work.read([episode(0, 2) | {"task": "lift"}])
    work.read([episode(0, 2)])
    assert "meta.task" not in work.store.episodes.column_names


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("recipe", ["", "cut.max_length = 3"])
def test_snapshots_give_each_step_once_in_any_order(work, at_once, order, recipe):
    log = flat(episodes(*[8] * 6), twin=True)
    for number, stop in enumerate([*range(3, 48, 5), 48][::order]):
        work.save(f"{number}.pkl", rows(log, 0, stop))
        if not at_once:
            work.ingest(HALVES + recipe)
    work.ingest(HALVES + recipe)
    assert actions(work) == log["actions"].tolist()
    assert {len(each) for each in splits(work).values()} == {1}


@pytest.mark.parametrize("recipe", ["", "cut.max_length = 4"])
@pytest.mark.parametrize("names", ["one", "numbered"])
def test_a_ring_shorter_than_an_episode_is_stitched(work, recipe, names):
    pieces = episodes(20, 20)
    for stop in (6, 10, 14, 18, 22, 26, 30, 34, 38, 40):
        name = "ring.npz" if names == "one" else f"{stop}.npz"
        found = work.read(ring(flat(pieces, twin=True), stop, 6), recipe, name)
    assert actions(work) == flat(pieces)["actions"].tolist()
    assert work.column("length") == ([4] * 10 if recipe else [20, 20])
    assert [each["terminated"].sum() for each in found] == [*[0] * 4 * bool(recipe), 1] * 2
    assert sum(each["truncated"].sum() for each in found) == 8 * bool(recipe)
    later = [
        work.store.read(i, ["next_observation"])["next_observation"] for i in work.column("id")
    ]
    assert np.array_equal(np.concatenate(later), flat(pieces, twin=True)["next_observations"])
    assert upkeep.verify(work.path)["problems"] == []


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_finished_episodes_that_begin_or_end_alike_are_different_recordings(work, ending):
    work.read([game(1, 1, ending=ending)], name="short.pkl")
    work.read([game(1, 1, 1, ending=ending)], name="long.pkl")
    upkeep.exclude(work.path, [0])
    assert work.column("length") == [3]


def test_an_open_episode_that_many_begin_like_goes_by_its_neighbour(work):
    log = flat([game(1, 2), game(1, 3), game(1, 4)])
    work.read(rows(log, 0, 5), name="early.pkl")
    assert work.column("length") == [2, 2, 1]
    upkeep.exclude(work.path, [2])
    work.save("late.pkl", log)
    rollstore.ingest(work.logs, work.path)
    assert [work.store.read(i)["action"].tolist() for i in work.column("id")] == [[1, 2], [1, 3]]


def test_episodes_that_all_begin_alike_are_not_all_compared(work, monkeypatch):
    compare, calls = matcher.compare, []
    monkeypatch.setattr(matcher, "compare", lambda *all: calls.append(1) or compare(*all))
    for part in range(4):
        games = [game(1, 2 + part * 300 + n) for n in range(300)]
        work.read(rows(flat(games), 0, 599), name=f"{part}.pkl")
    assert work.column("length").count(2) == 4 * 299
    assert len(calls) < 20


def test_a_log_with_no_boundaries_is_split_by_its_pieces_which_stay_as_it_grows(work):
    log = unflagged([episode(0, 90)])
    work.read(rows(log, 0, 61), HALVES)
    work.ingest(f"{HALVES}cut.max_length = 3")
    ids, before = work.column("id"), work.column("split")
    assert set(before) == {"train", "val"}
    work.read(log)
    assert (work.column("id")[:20], work.column("split")[:21]) == (ids[:20], before)
    assert work.column("length") == [3] * 30


def test_a_fixed_split_that_is_overruled_is_reported(work):
    recipe = 'split.val = 0.0\n[[sources]]\nmatch = "test.pkl"\nsplit.fixed = "test"'
    work.read(episodes(2, 3), recipe)
    work.read(episodes(3, 4, first=1), name="test.pkl")
    assert work.column("split") == ["train", "train", "test"]
    assert "1 recording of its test split reached the store's train split first" in work.warnings
    assert "Their ids are '1'." in work.warnings


def test_a_writers_copy_shares_the_split_and_the_exclusion(work):
    work.read(log := episodes(*[2] * 12), HALVES)
    before = splits(work)
    upkeep.exclude(work.path, [0])
    with rollstore.writer(work.path) as writer:
        for each in log:
            steps = {"observation": each["observations"], "action": each["actions"]}
            writer.add(steps | {"reward": np.zeros(2)})
    del before[0]
    assert (len(work.store), splits(work)) == (22, before)


def test_a_mirrored_away_episode_comes_back_with_its_split_and_labels(work):
    log = flat(episodes(*[4] * 12))
    work.save("other.pkl", episodes(2, first=50))
    work.read(log, HALVES)
    before = splits(work)
    upkeep.label(work.path, {0: {"good": True}})
    (work.logs / "log.pkl").unlink()
    assert work.ingest(mirror=True)["episodes"]["removed"] == 12
    work.read(log | {"value": log["rewards"]}, name="back.pkl")
    assert (splits(work), work.column("meta.good")[1]) == (before, True)


def test_the_ledger_does_not_grow_with_the_runs(work):
    log = flat(episodes(*[3] * 20))
    for stop in range(2, 60, 2):
        work.read(rows(log, 0, stop))
        shutil.copy(work.logs / "log.pkl", work.logs / "backup.pkl")
    snapshot = selection_of(work.store).snapshot
    assert (len(snapshot.table("sources")), len(snapshot.table("retired"))) == (2, 0)
    assert snapshot.table("sources")["former"].to_pylist() == [[], []]


def test_large_catalog_files_are_searched_by_their_index(work, monkeypatch):
    monkeypatch.setattr("rollstore.storage.catalog.tables.INDEXED_ROWS", 2)
    log = flat(episodes(3, 4, 5))
    work.read(rows(log, 0, 9))
    work.read(log, name="later.pkl")
    upkeep.gc(work.path, grace=0)
    assert work.column("length") == [3, 4, 5]
    [index] = work.path.glob("catalog/*.takes")
    index.write_bytes(index.read_bytes()[4:])
    assert "can be deleted" in upkeep.verify(work.path)["problems"][0]["problem"]
    index.unlink()
    assert upkeep.verify(work.path)["problems"] == []
    work.read(rows(log, 0, 10), name="earlier.pkl")
    assert work.column("length") == [3, 4, 5]
