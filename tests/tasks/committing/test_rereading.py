"""Reading unchanged sources again. A patched reader stands in for the release that misread them."""

import json
from contextlib import contextmanager

import numpy as np
import pytest

import rollstore
from rollstore import upkeep
from rollstore.errors import RecipeError, SourceError
from rollstore.tasks import read
from tests.logs.containers.test_parquet import shard
from tests.support import assert_episodes, cli, episode, episodes, flat, rows

PIECES = episodes(5, 8, 3, 6)
HALVES = "split.val = 0.5\n"


@contextmanager
def misreading(change):
    """Meanwhile, each list of episodes is read as `change` makes it."""
    real = read.read_tapes
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(read, "read_tapes", lambda tree, *rest: real(change(tree), *rest))
        yield


def each(change):
    return lambda pieces: list(map(change, pieces))


def resized(piece, steps):
    """Cut short, or padded with its last row."""
    length = len(piece["actions"])
    picked = {
        k: v[np.arange(steps + len(v) - length).clip(max=len(v) - 1)] for k, v in piece.items()
    }
    return picked | {"terminated": np.arange(steps) == steps - 1}


MISREADINGS = {
    "shifted": each(lambda p: p | {"actions": np.roll(p["actions"], 1)}),
    "padded": each(lambda p: resized(p, 20)),
    "shortened": each(lambda p: resized(p, len(p["actions"]) - 1)),
    "rewards": each(lambda p: p | {"rewards": p["rewards"] * 0}),
    "ending": each(lambda p: p | {"terminated": p["truncated"], "truncated": p["terminated"]}),
    "shape": each(lambda p: p | {"observations": p["observations"][:, None]}),
    "values": each(lambda p: p | {"observations": p["observations"] * 3}),
    "order": lambda pieces: MISREADINGS["shifted"](pieces[::-1]),
}


def mark(work):
    """Label each episode with its number in the log."""
    ids = work.column("id")
    numbers = [int(work.store.read(i)["action"].max()) // 1000 for i in ids]
    upkeep.label(work.path, {i: {"number": n} for i, n in zip(ids, numbers, strict=True)})
    return dict(zip(numbers, ids, strict=True))


def splits(work):
    return dict(zip(work.column("meta.number"), work.column("split"), strict=True))


@pytest.mark.parametrize("recipe", ["", 'duplicates = "keep"'])
@pytest.mark.parametrize("name", MISREADINGS)
def test_misread_episodes_are_replaced_and_keep_their_edits(work, name, recipe):
    work.save("log.pkl", PIECES)
    with misreading(MISREADINGS[name]):
        work.ingest(HALVES + recipe)
    ids = mark(work)
    before = splits(work)
    upkeep.exclude(work.path, [ids[1]])
    assert not work.ingest()["committed"]

    summary = rollstore.ingest(work.logs, work.path, reread=True)
    assert [summary["episodes"][key] for key in ("added", "replaced", "removed")] == [0, 4, 0]
    assert_episodes(work, [PIECES[0], *PIECES[2:]])
    assert work.column("meta.number") == [0, 2, 3]
    assert work.column("ending") == ["terminated"] * 3
    assert splits(work).items() < before.items()
    assert upkeep.verify(work.path)["problems"] == []
    assert not work.ingest(reread=True)["committed"]


@pytest.mark.parametrize("recipe", [None, "cut.max_length = 2"])
def test_what_was_read_rightly_keeps_its_id(work, recipe):
    work.save("good.pkl", episodes(4, 4, first=7) * 2)
    work.save("copy.pkl", episodes(4, first=7))
    work.ingest(recipe)
    assert not work.ingest(reread=True)["committed"]
    work.save("log.pkl", PIECES)
    with misreading(lambda pieces: [*pieces[:3], resized(pieces[3], 9)]):
        work.ingest()
    ids, whole = work.column("id"), len(work.store) - (3 if recipe else 1)
    work.ingest(reread=True)
    assert work.column("id")[:whole] == ids[:whole]
    assert work.store.num_steps == 16 + 22


def test_episodes_that_were_joined_split_invented_or_missed(work):
    def misread(pieces):
        joined = flat(pieces[:2]) | {"terminated": np.arange(13) == 12}
        halves = [rows(flat(pieces[3:4]), *span) for span in [(0, 2), (2, 6)]]
        return [joined, flat([episode(9, 4)]), *halves]

    work.save("log.pkl", PIECES)
    with misreading(misread):
        work.ingest()
    upkeep.label(work.path, {0: {"a": 1}, 1: {"a": 2}, 3: {"a": 3}})
    work.ingest(reread=True)
    assert_episodes(work, PIECES)
    assert work.column("meta.a") == [1, 1, None, 3]


@pytest.mark.parametrize("lost", [0, 1])
def test_episodes_that_no_observation_tells_apart(work, lost):
    pieces = [p | {"observations": np.arange(len(p["observations"])) % 2} for p in PIECES]
    work.save("log.pkl", pieces)
    with misreading(lambda log: MISREADINGS["shifted"](log[: len(log) - lost])):
        work.ingest()
    mark(work)
    work.ingest(reread=True)
    assert_episodes(work, pieces)
    assert work.column("meta.number") == [0, 1, 2, None if lost else 3]


@pytest.mark.parametrize("name", ["shifted", "padded", "shortened"])
def test_a_log_that_has_changed_since_loses_only_what_it_gives_again(work, name):
    work.save("log.pkl", PIECES[:3])
    with misreading(MISREADINGS[name]):
        work.ingest()
    mark(work)
    work.save("log.pkl", [*PIECES[2:], episode(7, 4)])
    work.ingest(reread=True)
    assert work.column("id")[:2] == [0, 1]
    assert work.column("meta.number") == [0, 1, 2, None, None]
    assert work.column("length")[2:] == [3, 6, 4]


def test_a_new_run_that_begins_alike_replaces_nothing(work):
    work.read([episode(0, 8)])
    other = episode(0, 8)
    other["observations"][3:] += 100
    work.save("log.pkl", [other])
    work.ingest(reread=True)
    assert work.column("id") == [0, 1]


def test_a_ring_that_has_moved_on_loses_no_step(work):
    log = flat(PIECES)
    work.read(rows(log, 0, 16))
    work.save("log.pkl", rows(log, 1))
    work.ingest(reread=True)
    assert {5, 8, 3, 6} <= set(work.column("length"))


def test_a_copy_in_another_file_is_replaced_once_both_are_read(work):
    work.save("a.pkl", PIECES)
    copy = work.save("b.pkl", PIECES[::-1])
    with misreading(MISREADINGS["shifted"]):
        work.ingest(HALVES)
    mark(work)
    before = splits(work)
    rollstore.ingest(copy, work.path, reread=True)
    assert len(work.store) == 8
    work.ingest(reread=True)
    assert_episodes(work, PIECES[::-1])
    assert splits(work) == before


def test_a_new_schema_needs_every_source(work):
    named = work.save("a.pkl", PIECES[:2])
    work.save("b.pkl", PIECES[2:])
    with misreading(MISREADINGS["shape"]):
        work.ingest()
    with pytest.raises(RecipeError, match="name them in the run"):
        rollstore.ingest(named, work.path, reread=True)
    work.ingest(reread=True)
    assert_episodes(work, PIECES)


@pytest.mark.parametrize("again", [False, True])
def test_a_log_that_is_now_refused_stays_until_a_recipe_reads_it(work, monkeypatch, again):
    work.save("log.pkl", PIECES)
    with misreading(MISREADINGS["shifted"]):
        work.ingest()
    real = read.read_tapes

    def strict(tree, recipe, findings):
        if recipe.read.dummy_row == "auto":
            raise SourceError("Set read.dummy_row.")
        return real(tree, recipe, findings)

    monkeypatch.setattr(read, "read_tapes", strict)
    with pytest.raises(rollstore.IngestError, match="dummy_row"):
        work.ingest(reread=True)
    assert work.column("id") == [0, 1, 2, 3]
    work.ingest('read.dummy_row = "none"', reread=again)
    assert_episodes(work, PIECES)


@pytest.mark.parametrize("options", [{}, {"reread": True}, {"recipe": "cut.time_limit = 99"}])
def test_files_that_become_one_source_give_way_to_it(work, options):
    shard(work.logs, flat(PIECES) | {"episode_id": np.repeat(range(4), [5, 8, 3, 6])}, 4)
    for path in sorted(work.logs.iterdir()):
        rollstore.ingest(path, work.path)
    assert max(work.column("length")) == 4
    mark(work)
    whole = work.column("id")[work.column("meta.number").index(2)]
    work.ingest(**options)
    assert sorted(work.column("length")) == [3, 5, 6, 8]
    assert dict(zip(work.column("meta.number"), work.column("length"), strict=True))[1] == 8
    assert sorted(work.column("meta.number")) == [0, 1, 2, 3]
    assert whole in work.column("id")
    for later in ({"mirror": True}, {"reread": True}, {"recipe": "cut.time_limit = 98"}):
        assert len(work.ingest(**later)["sources"]) == 1
        assert sorted(work.column("length")) == [3, 5, 6, 8]


def test_the_command_rereads(work):
    work.save("log.pkl", PIECES)
    with misreading(MISREADINGS["shifted"]):
        work.ingest()
    done = cli("ingest", work.logs, "--into", work.path, "--direct", "--reread", "--json")
    assert json.loads(done.stdout)["episodes"]["replaced"] == 4
