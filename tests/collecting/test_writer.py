import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import rollstore
from rollstore.errors import StoreError
from rollstore.logs import plugins
from rollstore.storage.backends.local import LocalBackend
from rollstore.storage.snapshot import Snapshot
from rollstore.upkeep import verify
from tests.support import assert_episodes, episode, episodes, python

NAMES = {"observations": "observation", "actions": "action", "rewards": "reward"}


def named(number, length, ending="terminated"):
    return {NAMES.get(key, key): values for key, values in episode(number, length, ending).items()}


def numbers(work):
    return [int(work.store.read(i)["action"][0]) // 1000 for i in work.column("id")]


def in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    return child


def test_a_writer_stores_what_ingestion_would(work, fresh):
    pieces = [episode(i, 2 + i, ending) for i, ending in enumerate(["terminated", "truncated"] * 9)]
    with rollstore.writer(work.path) as writer:
        for piece in pieces:
            writer.add({NAMES.get(key, key): torch.from_numpy(v) for key, v in piece.items()})
    (other := fresh()).read(pieces)
    assert work.store.episodes.drop("source") == other.store.episodes.drop("source")
    assert_episodes(work, pieces)
    assert verify(work.path)["problems"] == []


def test_text_nested_fields_twins_and_values_for_the_whole_episode(work):
    given = {
        "observation": {"arm": [1.0, 2.0], "said": ["up", "é"]},
        "next_observation": {"arm": [2.0, 3.0]},
        "reward": [[0], [1]],
        "success": np.True_,
        "task": "lift",
        "meta": {"start": np.array([1, 2])},
    }
    with rollstore.writer(work.path) as writer:
        writer.add(given)
        writer.add(given)
    found = work.store.read(0, ["observation.said", "next_observation.arm", "reward"])
    assert [values.tolist() for values in found.values()] == [["up", "é"], [2, 3], [0, 1]]
    rows = work.store.episodes.select(["ending", "meta.success", "meta.task", "meta.start"])
    assert [list(row.values()) for row in rows.to_pylist()] == [
        ["unknown", True, "lift", [1, 2]]
    ] * 2


def test_the_episode_is_copied(work):
    with rollstore.writer(work.path) as writer:
        writer.add(given := named(0, 2))
        given["action"][:] = 7
    assert work.store.read(0)["action"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"reward": [1, np.nan, 1]}, "'reward' failed the finite check: .* NaN at step 1"),
        ({"action": [1, 2, 5000]}, "failed the bounds check"),
        ({"timestamp": [3, 2, 4]}, "failed the time_order check"),
        ({"action": [13, 2, 3]}, "unlucky"),
        ({"action": [0.5, 1, 2]}, "does not fit without loss"),
        ({"action": None}, "failed the schema check"),
        ({"action": [1, 2]}, "'action' has 2 rows"),
        ({"reward": 3.0}, "a row for each step"),
        ({"terminated": [1, 0, 1]}, "only an episode's last row"),
        ({"note": [object()] * 3}, "numbers or text"),
        ({"task": "\udc80"}, "not valid Unicode"),
        ({"policy": object()}, "describes the whole episode"),
    ],
)
def test_a_bad_episode_raises_and_changes_nothing(work, monkeypatch, change, words):
    monkeypatch.setattr(plugins, "_registered", {"layouts": {}, "checks": {}})
    rollstore.register_check("luck", lambda steps: "unlucky" if 13 in steps["action"] else None)
    with rollstore.writer(work.path, recipe=work.recipe("[bounds.action]\nmax = 4000")) as writer:
        writer.add(named(0, 3))
        with pytest.raises(rollstore.EpisodeError, match=words):
            writer.add({k: v for k, v in (named(1, 3) | change).items() if v is not None})
        writer.add(named(2, 3))
    assert (work.column("id"), numbers(work)) == ([0, 1], [0, 2])


def test_a_check_that_only_warns_does_so_once(work):
    writer = rollstore.writer(work.path, recipe=work.recipe("[checks]\nfinite = 'warn'"))
    with writer, pytest.warns(UserWarning, match="fails the finite check") as caught:
        [writer.add(named(number, 1) | {"reward": [np.inf]}) for number in range(2)]
    assert (len(caught), len(work.store)) == (1, 2)


def test_the_store_s_recipe_decides_the_splits_and_stays(work):
    recipe = "[split]\nval = 0.5\ngroup = 'meta.task'"
    work.read([episode(0, 2) | {"task": "a"}], recipe)
    with rollstore.writer(work.path) as writer:
        for number in range(1, 30):
            writer.add(named(number, 2) | {"task": "abcdefghijkl"[number % 12]})
        with pytest.raises(rollstore.EpisodeError, match=r"split\.group"):
            writer.add(named(0, 3))
    assert len(set(zip(work.column("meta.task"), work.column("split"), strict=True))) == 12
    assert set(work.column("split")) == {"train", "val"}
    assert not work.ingest()["committed"]
    with pytest.raises(rollstore.RollstoreError, match="has another recipe"):
        rollstore.writer(work.path, recipe=work.recipe(""))


def test_commits_come_by_steps_by_time_on_flush_and_on_any_exit(work):
    writer = rollstore.writer(work.path, flush_steps=5)
    assert (writer.flush(), work.path.exists()) == (None, False)
    for number in range(4):
        writer.add(named(number, 2))
    assert len(work.store) == 3
    assert writer.flush() == writer.flush() == 2

    rollstore.writer(work.path).add(named(4, 2))  # Dropped at once.
    (prompt := rollstore.writer(work.path, flush_seconds=0)).add(named(5, 2))
    assert len(work.store) == 6
    writer.add(named(6, 2))
    with pytest.raises(KeyboardInterrupt), writer, prompt:
        raise KeyboardInterrupt
    assert numbers(work) == list(range(7))
    with pytest.raises(rollstore.RollstoreError, match="is closed"):
        writer.add(named(7, 2))


def test_a_killed_collector_loses_only_what_it_had_not_flushed(work):
    def collect():
        with rollstore.writer(work.path) as writer:
            writer.add(named(0, 2))
            writer.flush()
            writer.add(named(1, 2))
            os.kill(os.getpid(), signal.SIGKILL)

    in_child(collect).join()
    assert (numbers(work), verify(work.path)["problems"]) == ([0], [])


@pytest.mark.parametrize(
    ("step", "done"), [("write", False), ("publish", False), ("publish", True)]
)
def test_a_failed_commit_is_made_up_for_exactly_once(work, monkeypatch, step, done):
    real = getattr(LocalBackend, step)

    def failing(*arguments):
        if done:
            real(*arguments)
        raise StoreError("No space left.")

    with rollstore.writer(work.path, flush_steps=1) as writer:
        with monkeypatch.context() as patch:
            patch.setattr(LocalBackend, step, failing)
            with pytest.raises(StoreError):
                writer.add(named(0, 2))
        writer.add(named(1, 2))
    assert (numbers(work), verify(work.path)["problems"]) == ([0, 1], [])


def test_processes_and_threads_write_to_one_store_at_once(work):
    writer = rollstore.writer(work.path, flush_steps=4)
    writer.add(named(0, 2))  # The children inherit it, and must leave it to their parent.

    def collect(first):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(writer.add, (named(number, 2) for number in range(first, first + 15))))
        writer.flush()

    children = [in_child(lambda first=first: collect(first)) for first in (1, 16, 31)]
    for child in children:
        child.join()
    writer.close()
    assert [child.exitcode for child in children] == [0] * 3
    assert sorted(numbers(work)) == work.column("id") == list(range(46))
    assert verify(work.path)["problems"] == []


def test_the_loser_of_a_race_for_the_schema_is_told(work):
    winner, loser = rollstore.writer(work.path), rollstore.writer(work.path)
    loser.add({"observation": [1]})
    with winner:
        winner.add(named(0, 2))
    with pytest.raises(StoreError, match="Its episodes were not committed"):
        loser.close()
    loser._on_drop.detach()
    assert numbers(work) == [0]


@pytest.mark.parametrize("cap", [{"max_steps": 7}, {"max_episodes": 3}])
@pytest.mark.parametrize("flush_steps", [1, 100])
def test_a_cap_retires_the_oldest_from_the_newest_version(work, cap, flush_steps):
    work.read(episodes(4))
    with rollstore.writer(work.path, flush_steps=flush_steps, **cap) as writer:
        for number in range(1, 6):
            writer.add(named(number, 2))
    assert work.column("id") == numbers(work) == [3, 4, 5]
    assert set(work.store._snapshot.parts) == set(work.store._selection.parts.names)
    assert rollstore.open(work.path, version=1).read(0)["action"].tolist() == [1, 2, 3, 4]
    assert not work.ingest()["committed"]
    with pytest.raises(rollstore.EpisodeError, match="larger than the cap of 7 steps"):
        rollstore.writer(work.path, max_steps=7).add(named(0, 8))


def test_a_commit_reads_no_table_whole(work, monkeypatch):
    work.read(episodes(4))
    with monkeypatch.context() as patch, rollstore.writer(work.path) as writer:
        patch.delattr(Snapshot, "table")
        writer.add(named(1, 2))
    assert numbers(work) == [0, 1]


def test_a_recipe_that_came_while_episodes_were_waiting_applies_to_them(work):
    late = rollstore.writer(work.path)
    for number in (9, 1):
        late.add(named(number, 2))
    work.read(episodes(2), "[bounds.action]\nmax = 4000\n[split]\nfixed = 'test'")
    with pytest.raises(StoreError, match=r"refuses 1 of the episodes .* bounds check"):
        late.flush()
    with late, pytest.raises(rollstore.EpisodeError):
        late.add(named(8, 2))
    assert (numbers(work), work.column("split")) == ([0, 1], ["test"] * 2)


def test_a_log_that_grows_does_not_bring_retired_episodes_back(work):
    work.read(episodes(2, 2, 2))
    with rollstore.writer(work.path, max_episodes=2) as writer:
        writer.add(named(7, 2))
    work.read(episodes(2, 2, 2, 2))
    assert numbers(work) == [2, 7, 3]


@pytest.mark.parametrize("threads", ["allowed", "refused"])
def test_a_large_episode_is_committed_when_python_exits(work, threads):
    """Python 3.12 refuses new threads by then."""
    script = """
import _thread, sys, threading, numpy as np, rollstore
def refuse(*arguments):
    raise RuntimeError("can't create new thread at interpreter shutdown")
writer = rollstore.writer(sys.argv[1])
writer.add({"observation": np.random.rand(100, 20_000), "action": np.arange(100)})
if sys.argv[2] == "refused":
    _thread.start_new_thread = threading.Thread.start = refuse
"""
    assert python("-c", script, work.path, threads).stderr == ""
    assert work.store.read(0)["observation"].shape == (100, 20_000)


def test_a_name_that_ingestion_would_give_a_role_is_warned_of(work):
    with rollstore.writer(work.path) as writer, pytest.warns(UserWarning, match="'obs' is stored"):
        writer.add({"action": [1, 2], "obs": [0.5, 1.5]})
    assert work.store.read(0)["obs"].tolist() == [0.5, 1.5]
