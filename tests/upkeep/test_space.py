"""Compaction, gc and leases."""

import os
import shutil
import time

import pytest

import rollstore
from rollstore import upkeep
from rollstore.loaders import ReplayBuffer, SegmentLoader
from rollstore.storage.retention import leases
from rollstore.upkeep import compaction, garbage_collection, verify
from tests.collecting.test_writer import named
from tests.loaders.reference import PLACEMENTS, assert_same, take
from tests.support import episodes, flip_bit


def grow(work, count, **options):
    first = work.store._snapshot.manifest.next_episode_id if work.path.exists() else 0
    with rollstore.writer(work.path, flush_steps=1, **options) as writer:
        for number in range(first, first + count):
            writer.add(named(number, 3 + number % 2))


def contents(store):
    fields = ["observation", "action", "next_observation"]
    return {i: str(store.read(i, fields)) for i in store.episodes["id"].to_pylist()}


def parts(work):
    return len(list(work.path.glob("parts/*")))


def age(paths, seconds):
    for path in paths:
        os.utime(path, (time.time() - seconds,) * 2)


def test_compaction_changes_nothing_but_the_parts(work):
    work.read(episodes(2, first=50) * 2 + [episodes(2, first=60)[0] | {"value": [1, 2]}])
    grow(work, 5)
    before = work.store
    outcome = upkeep.compact(work.path)
    assert (outcome["parts_before"], outcome["parts_after"]) == (7, 2)
    assert (work.store.episodes, contents(work.store)) == (before.episodes, contents(before))
    assert not upkeep.compact(work.path)["committed"]
    upkeep.gc(work.path, grace=0)
    assert (parts(work), verify(work.path)["problems"]) == (2, [])
    assert not work.ingest()["committed"]


def test_a_large_part_is_rewritten_only_once_most_of_it_is_unused(work, monkeypatch):
    monkeypatch.setattr(compaction, "SMALL_BYTES", 1)
    work.read(episodes(*[3] * 6))
    grow(work, 1, max_episodes=5)
    assert not upkeep.compact(work.path)["committed"]
    grow(work, 1, max_episodes=4)
    before = contents(work.store)
    assert upkeep.compact(work.path)["committed"]
    assert sum(part.rows for part in work.store._snapshot.parts.values()) == work.store.num_steps
    assert contents(work.store) == before


def test_a_compaction_that_loses_a_race_keeps_the_winner_s_change(work, monkeypatch):
    grow(work, 4)
    real = compaction.commit

    def late(*arguments):
        monkeypatch.setattr(compaction, "commit", real)
        grow(work, 1, max_episodes=3)
        upkeep.gc(work.path, grace=0)
        return real(*arguments)

    monkeypatch.setattr(compaction, "commit", late)
    assert upkeep.compact(work.path)["parts_after"] == 2
    assert (work.column("id"), verify(work.path)["problems"]) == ([2, 3, 4], [])


def test_gc_keeps_the_last_the_recent_and_the_tagged(work):
    grow(work, 6, max_episodes=1)
    upkeep.tag(work.path, "first", 1)
    assert upkeep.gc(work.path) == {"dry_run": False, "expired": [], "objects": 0, "bytes": 0}
    age([*work.path.glob("[pc]*/**/*"), *sorted(work.path.glob("versions/*"))[:4]], 7200)
    (stranger := work.path / "parts" / "notes.txt").write_text("mine")

    before = set(work.path.rglob("*"))
    dry = upkeep.gc(work.path, grace="1h", dry_run=True)
    assert (dry["expired"], set(work.path.rglob("*"))) == ([2, 3], before)
    assert upkeep.gc(work.path, grace="1h") == dry | {"dry_run": False}
    assert upkeep.gc(work.path, grace=0, keep=2)["expired"] == [4]
    kept = [each["version"] for each in upkeep.versions(work.path) if not each["expired"]]
    assert kept == [1, 5, 6]
    assert [list(contents(rollstore.open(work.path, v))) for v in kept] == [[0], [4], [5]]
    assert (parts(work), stranger.exists(), verify(work.path)["problems"]) == (4, True, [])
    for call in (rollstore.open, upkeep.rollback):
        with pytest.raises(rollstore.RollstoreError, match=r"Version 3 .* was removed by gc"):
            call(work.path, 3)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_pinned_loader_works_through_append_compact_and_gc(work, placement):
    grow(work, 3)
    loader = SegmentLoader(work.store, 2, 8, placement=placement, prefetch=0)
    expected = take(SegmentLoader(work.store, 2, 8), 4)
    found = [next(loader)]
    for step in (
        lambda p: grow(work, 2, max_episodes=3),
        upkeep.compact,
        lambda p: upkeep.gc(p, grace=0),
    ):
        step(work.path)
        found.append(next(loader))
    assert_same(found, expected)
    assert list(contents(rollstore.open(work.path, 3))) == [0, 1, 2]
    loader.refresh()
    assert (upkeep.gc(work.path, grace=0)["expired"], parts(work)) == ([3], 1)


def test_a_lease_is_renewed_and_a_dead_process_s_lapses(work, monkeypatch):
    grow(work, 3, max_episodes=1)
    dead = work.path / "leases" / f"reader-1-0-{'0' * 32}"
    dead.touch()
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.01)
    with rollstore.open(work.path, 2)._snapshot.lease():
        [live] = set(work.path.glob("leases/*")) - {dead}
        assert upkeep.gc(work.path, grace=0)["expired"] == []
        age([live, dead], 3600)
        for _ in range(1000):
            time.sleep(0.01 * (live.stat().st_mtime < time.time() - 600))
        assert upkeep.gc(work.path, grace=0)["expired"] == [1]
    assert list(work.path.glob("leases/*")) == []


def test_gc_spares_a_running_writer_s_parts_and_the_old_ones_that_it_reuses(work, monkeypatch):
    work.read(episodes(3))
    work.save("again.pkl", episodes(3) * 2 + episodes(4, first=5))
    real = rollstore.tasks.direct.finish

    def meanwhile(plan, receipts):
        upkeep.exclude(work.path, [0])
        upkeep.restore(work.path, [0])
        grow(work, 1)
        upkeep.compact(work.path)
        assert upkeep.gc(work.path, grace=0)["objects"] == 0
        return real(plan, receipts)

    monkeypatch.setattr(rollstore.tasks.direct, "finish", meanwhile)
    rollstore.ingest(work.logs, work.path)
    upkeep.gc(work.path, grace=0)
    assert (work.column("length"), verify(work.path)["problems"]) == ([3, 4, 3, 4], [])


@pytest.mark.parametrize("claim", ["loader", "tag", "rollback"])
def test_a_claim_that_comes_while_gc_is_deciding_is_honoured(work, monkeypatch, claim):
    grow(work, 2, max_episodes=1)
    old, real, held = rollstore.open(work.path, 1), garbage_collection.record_expired, []
    claims = {
        "loader": lambda: held.append(SegmentLoader(old, 1, 1, placement="compressed")),
        "tag": lambda: upkeep.tag(work.path, "late", 1),
        "rollback": lambda: upkeep.rollback(work.path, 1),
    }
    monkeypatch.setattr(
        garbage_collection, "record_expired", lambda *a: (claims[claim](), real(*a))
    )
    upkeep.gc(work.path, grace=0)
    assert old.read(0)["action"].tolist() == [1, 2, 3]


def test_a_store_that_was_opened_before_gc_is_refused_a_loader(work):
    grow(work, 2, max_episodes=1)
    old = rollstore.open(work.path, 1)
    len(old)
    upkeep.gc(work.path, grace=0)
    with pytest.raises(rollstore.RollstoreError, match="removed by gc"):
        SegmentLoader(old, 1, 1)


def test_damage_stops_gc_before_it_removes_anything(work):
    grow(work, 3, max_episodes=1)
    flip_bit(work.path / work.store._snapshot.manifest.catalog["parts"][0].path, 9)
    with pytest.raises(rollstore.DamagedStoreError):
        upkeep.gc(work.path, grace=0)
    assert (parts(work), len(rollstore.open(work.path, 1))) == (3, 1)


def test_gc_trims_a_buffer_s_checkpoints(work):
    buffer = ReplayBuffer(4)
    for number in range(3):
        buffer.add({"action": [number] * 4})
        buffer.checkpoint(work.path)
    upkeep.gc(work.path, grace=0)
    assert (parts(work), ReplayBuffer.restore(work.path).ids) == (1, [2])


def test_a_store_that_cannot_be_written_to_is_still_served(work):
    work.read(episodes(3))
    shutil.rmtree(work.path / "leases", ignore_errors=True)
    (work.path / "leases").write_text("not a folder")
    assert next(SegmentLoader(work.store, 3, 1))["action"].tolist() == [[1, 2, 3]]
