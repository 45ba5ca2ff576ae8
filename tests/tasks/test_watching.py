"""What a folder that is watched for months needs: settling, retries and mirroring."""

import errno
import os
import shutil
import time

import pytest

import rollstore
from rollstore.tasks import worker
from tests.collecting.test_writer import named, numbers
from tests.support import episode, episodes


def test_a_file_that_may_still_be_being_written_waits(work):
    assert rollstore.ingest(work.logs / "*.pkl", work.path, settle="60s")["version"] is None
    work.save("README", b"words")
    assert rollstore.ingest(work.logs, work.path, settle="60s")["version"] is None
    os.utime(young := work.save("young.pkl", episodes(2)))
    summary = rollstore.ingest(work.logs, work.path, settle="1m")
    assert "waits for the next run" in summary["sources"][-1]["reason"]
    assert not work.path.exists()

    os.utime(work.save("wrong_clock.pkl", episodes(2, first=1)), (time.time() + 9999,) * 2)
    work.ingest(settle="60s")
    assert not work.ingest(settle="60s")["committed"]
    os.utime(young, (time.time() - 61,) * 2)
    work.ingest(settle="60s")
    assert numbers(work) == [1, 0]


def test_a_refused_file_is_read_again_only_on_request(work, monkeypatch):
    work.read(episodes(2))
    (work.logs / "log.pkl").unlink()
    work.save("bad.pkl", b"\x80\x04")
    statuses = [
        work.ingest(settle=0, retry=r)["sources"][0]["status"] for r in (False, False, True)
    ]
    assert statuses == ["refused", "unchanged", "refused"]


@pytest.mark.parametrize(
    ("code", "failures", "tries", "status"),
    [
        (errno.ESTALE, 2, 3, "ingested"),
        (errno.EIO, 9, 3, "refused"),
        (errno.EACCES, 9, 1, "refused"),
    ],
)
def test_only_errors_that_may_pass_are_tried_again(
    work, monkeypatch, code, failures, tries, status
):
    work.read(episodes(2))
    work.save("more.pkl", episodes(2, first=1))
    real, calls = worker.read_source, []

    def flaky(*arguments):
        calls.append(1)
        if len(calls) <= failures:
            raise OSError(code, os.strerror(code))
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(worker, "read_source", flaky)
        patch.setattr(worker, "SOURCE_PAUSES", [0, 0])
        assert (work.ingest()["sources"][1]["status"], len(calls)) == (status, tries)
    work.ingest()
    assert numbers(work) == [0, 1]


def test_a_mirror_drops_what_no_source_holds_any_more(work):
    for name, held in {"a": [0, 1], "b": [1, 2], "c": [3], "d": [4], "e": [5]}.items():
        work.save(f"{name}.pkl", [episode(number, 2) for number in held])
    work.ingest()
    with rollstore.writer(work.path) as writer:
        writer.add(named(6, 2))
    (work.logs / "a.pkl").unlink()
    work.save("c.pkl", [episode(7, 2)])
    work.ingest()
    assert len(work.store) == 8

    (work.logs / "d.pkl").rename(work.logs / "moved.pkl")
    work.save("e.pkl", b"\x80\x04")  # Half written, which says nothing of its episodes.
    assert work.ingest(mirror=True)["episodes"]["removed"] == 2
    assert numbers(work) == [1, 2, 4, 5, 6, 7]
    assert not work.ingest(mirror=True)["committed"]
    work.save("a.pkl", [episode(0, 2)])
    work.ingest(mirror=True)
    assert numbers(work) == [1, 2, 4, 5, 6, 7, 0]


def test_a_mirror_leaves_alone_what_its_patterns_do_not_cover(work):
    for number, name in enumerate(["near/a.pkl", "near/b.pkl", "near/c.p", "far/d.pkl"]):
        work.save(name, [episode(number, 2)])
    work.ingest()
    shutil.rmtree(work.logs / "far")
    for name in ("b.pkl", "c.p"):
        (work.logs / "near" / name).unlink()
    rollstore.ingest(work.logs / "near" / "*.pkl", work.path, mirror=True)
    assert numbers(work) == [3, 0, 2]
    rollstore.ingest(work.logs / "near", work.path, mirror=True)
    assert numbers(work) == [3, 0]


def test_a_mirror_spares_a_disk_that_is_away(work):
    for number, name in enumerate(["a/1.pkl", "b/2.pkl", "disk/3.pkl"]):
        work.save(name, [episode(number, 2)])
    (work.logs / "a" / "link").symlink_to(work.logs / "disk")
    sources = [work.logs / "a", work.logs / "b"]
    rollstore.ingest(sources, work.path)
    (work.logs / "disk").rename(work.logs / "away")
    (work.logs / "b" / "2.pkl").unlink()
    work.save("b/bad.pkl", b"\x80\x04")
    assert "Is it mounted?" in rollstore.ingest(sources, work.path, mirror=True)["warnings"][0]
    assert len(work.store) == 3


def test_a_mirror_waits_for_a_copy_to_settle(work):
    work.save("keep.pkl", episodes(2, first=1))
    work.read(episodes(2))
    (work.logs / "log.pkl").unlink()
    os.utime(work.save("copy.pkl", episodes(2)))
    assert not work.ingest(mirror=True, settle="60s")["committed"]
    work.ingest(mirror=True)
    assert work.column("id") == [0, 1]


def test_a_mirror_follows_a_file_s_past_through_a_move(work):
    work.read(episodes(2))
    work.save("bad.pkl", b"\x80\x04")
    work.read(episodes(2, first=1))
    (work.logs / "log.pkl").rename(work.logs / "moved.pkl")
    (work.logs / "bad.pkl").unlink()
    work.ingest(mirror=True)
    assert numbers(work) == [1]
    states = work.store._snapshot.table("sources").to_pylist()
    assert [each["status"] for each in states if each["path"] == "bad.pkl"] == ["deleted"]
