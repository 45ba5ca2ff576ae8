import errno
import itertools
import json
import os
import shutil
from dataclasses import replace

import pytest

import rollstore
from rollstore import upkeep
from rollstore.storage import manifest
from rollstore.storage.backends import open_backend
from rollstore.storage.backends.local import LocalBackend
from rollstore.storage.catalog import tables
from rollstore.storage.manifest import Manifest, publish, read_manifest
from rollstore.storage.parts import part_writer
from rollstore.tasks.committing.finish import finish
from rollstore.tasks.plan import make_plan
from rollstore.tasks.request import Request
from rollstore.tasks.worker import read_batch
from rollstore.upkeep import verify
from tests.support import episode, episodes, flat, rows


def prepared(work, path, recipe=None):
    """A writer that has read its sources and has yet to commit."""
    plan = make_plan(Request.of(path, work.path, work.recipe(recipe), 1))
    receipts = [read_batch(batch) for batch in plan.batches]
    return lambda: finish(plan, receipts)


def test_only_one_writer_gets_a_number_and_it_can_tell_that_it_did(tmp_path):
    backend, first, second = open_backend(tmp_path), Manifest(version=1), Manifest(version=1)
    assert [publish(backend, m) for m in (first, second, first)] == [True, False, True]
    assert read_manifest(backend, 1) == first
    assert os.listdir(tmp_path / "versions") == ["00000001.json"]


def test_the_loser_of_a_race_checks_duplicates_again(work):
    late = prepared(work, work.save("a.pkl", episodes(2, 3)))
    prepared(work, work.save("b.pkl", episodes(3, 4, first=1)))()
    summary = late()
    assert (summary["version"], summary["episodes"]["duplicate"]) == (2, 1)
    assert work.column("length") == [3, 4, 2]


def test_the_loser_of_a_race_checks_the_schema_again(work):
    late = prepared(work, work.save("a.npz", flat(episodes(2), without=["rewards"])))
    prepared(work, work.save("b.pkl", episodes(3)))()
    assert late()["quarantine"][0]["check"] == "schema"


def test_a_stale_reading_of_a_growing_file_is_not_committed(work):
    log = flat(episodes(3, 5))
    late = prepared(work, work.save("log.pkl", rows(log, 0, 5)))
    work.read(log)
    assert not late()["committed"]
    assert work.column("length") == [3, 5]


def test_a_race_never_undoes_a_new_recipe(work):
    work.read(episodes(2))
    late = prepared(work, work.save("b.pkl", episodes(3)))
    work.ingest("cut.time_limit = 9")
    with pytest.raises(rollstore.RollstoreError, match="different recipe"):
        late()


def test_everything_is_flushed_before_it_is_published(work, monkeypatch):
    flushed, unflushed = set(), []
    fsync, link = os.fsync, os.link

    def noting_fsync(descriptor):
        flushed.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def checking_link(*paths):
        unflushed.append([p for p in work.path.rglob("*.*") if p.stat().st_ino not in flushed])
        link(*paths)

    monkeypatch.setattr(os, "fsync", noting_fsync)
    monkeypatch.setattr(os, "link", checking_link)
    work.read(episodes(2))
    assert unflushed == [[]]


def test_a_failed_write_fails_the_run_and_does_not_blame_the_source(work, monkeypatch):
    work.read(episodes(2))
    work.save("more.pkl", episodes(3))
    before, write = sorted(work.path.rglob("*.*")), LocalBackend.write

    def full_disk(pieces):
        yield from pieces
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(LocalBackend, "write", lambda b, key, data: write(b, key, full_disk(data)))
    with pytest.raises(rollstore.RollstoreError, match=r"Cannot write .* No space left"):
        work.ingest()
    assert sorted(work.path.rglob("*.*")) == before


def test_a_manifest_stays_small_however_many_commits_there_were(work):
    for number in range(64):
        work.save(f"{number}.pkl", [episode(number, 2)])
        work.ingest()
    files = read_manifest(open_backend(work.path), 64).catalog
    assert max(map(len, files.values())) <= 7
    assert work.column("id") == list(range(64))


def test_changing_one_episode_rewrites_one_catalog_file(work, monkeypatch):
    monkeypatch.setattr(tables, "FILE_ROWS", 4)
    log = flat(episodes(*[2] * 12))
    work.read(rows(log, 0, 23))
    work.read(log)
    old, new = (read_manifest(open_backend(work.path), v).catalog["episodes"] for v in (1, 2))
    assert len(old) == 3
    assert [file in new for file in old] == [True, True, False]


def test_committing_twice_loses_nothing(work):
    commit = prepared(work, work.save("a.pkl", episodes(2)))
    assert [commit()["committed"] for _ in range(2)] == [True, False]
    assert verify(work.path)["problems"] == []


def test_a_part_that_has_vanished_is_never_published(work):
    commit = prepared(work, work.save("a.pkl", episodes(2)))
    shutil.rmtree(work.path / "parts")
    with pytest.raises(rollstore.DamagedStoreError):
        commit()
    assert not (work.path / "versions").exists()


def test_a_write_that_fails_halfway_fails_the_run_and_not_just_one_source(work, monkeypatch):
    work.save("a.pkl", episodes(2))
    work.save("b.pkl", episodes(3, first=1))
    append, calls = part_writer._ArrayWriter.append, itertools.count()

    def fail_once(self, values):
        if next(calls) == 2:
            raise MemoryError
        append(self, values)

    monkeypatch.setattr(part_writer._ArrayWriter, "append", fail_once)
    with pytest.raises(rollstore.RollstoreError, match="Nothing was committed"):
        work.ingest()


def test_racing_writers_never_give_two_sources_one_name(work):
    late = prepared(work, work.save("x/log.pkl", episodes(2)))
    prepared(work, work.save("y/log.pkl", episodes(3)))()
    late()
    assert len(set(work.column("source"))) == 2
    assert not work.ingest()["committed"]


def test_an_older_reading_does_not_wind_the_ledger_back(work):
    log = flat(episodes(3, 20))
    late = prepared(work, work.save("log.pkl", rows(log, 0, 8)))
    work.read(rows(log, 0, 11))
    work.save("log.pkl", log)
    late()
    work.ingest()
    assert work.column("length") == [3, 20]


def test_a_table_from_a_later_release_can_be_read_past_but_not_written_away(work):
    work.read(episodes(2))
    backend = open_backend(work.path)
    first = read_manifest(backend, 1)
    publish(backend, replace(first, version=2, catalog={**first.catalog, "notes": []}))
    assert len(work.store) == 1
    with pytest.raises(rollstore.RollstoreError, match="'notes' from a newer rollstore"):
        work.ingest()


def test_an_append_reads_only_the_files_that_may_hold_its_episodes(work, monkeypatch):
    monkeypatch.setattr(tables, "FILE_ROWS", 20)
    monkeypatch.setattr(tables, "INDEXED_ROWS", 10)
    work.read(episodes(*[2] * 80), "[split]\nval = 0.0")
    files = work.store._snapshot.manifest.catalog["episodes"]
    upkeep.gc(work.path, grace=0)
    real, read = tables._read, set()
    with monkeypatch.context() as patch:
        patch.setattr(tables, "_read", lambda *given: read.add(given[-1]) or real(*given))
        path = work.save("more.pkl", episodes(2, first=45) + episodes(2, first=90))
        counts = rollstore.ingest(path, work.path)["episodes"]
    assert (counts["added"], counts["duplicate"], read & set(files)) == (1, 1, {files[2]})
    (work.path / files[0].index_path).unlink()
    assert [each["object"] for each in verify(work.path)["problems"]] == [files[0].index_path]


@pytest.mark.parametrize("where", ["catalog", "schema"])
def test_a_nested_key_from_a_later_release_is_read_past_too(work, where):
    work.read(episodes(2))
    path = work.path / "versions/00000001.json"
    document = json.loads(path.read_text())
    entry = (
        document["catalog"]["episodes"][0] if where == "catalog" else document["schema"]["action"]
    )
    entry["later"] = 1
    del document["checksum"]
    path.write_text(json.dumps(document | {"checksum": manifest._checksum(document)}))
    assert (len(work.store), verify(work.path)["problems"]) == (1, [])
    with pytest.raises(rollstore.RollstoreError, match=f"'{where}.later' from a newer rollstore"):
        upkeep.exclude(work.path, [0])
