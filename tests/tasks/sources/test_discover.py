import os

import pytest

import rollstore
from tests.support import episode, episodes


def statuses(summary):
    return {source["path"]: source["status"] for source in summary["sources"]}


def test_ids_follow_natural_order_whatever_the_workers(fresh, monkeypatch):
    monkeypatch.setattr("rollstore.tasks.plan.SMALLEST_BATCH", 1)
    tables = []
    for workers in (1, 3):
        work = fresh()
        for number in (10, 2, 1, 100):
            work.save(f"run é/ep{number}.pkl", [episode(number, number)])
        work.ingest(workers=workers)
        assert work.column("length") == [1, 2, 10, 100]
        assert len(list((work.path / "parts").iterdir())) >= workers
        tables.append(work.store.episodes)
    assert tables[0] == tables[1]


def test_strays_are_ignored_and_broken_logs_refused(work):
    work.save("good.pkl", episodes(2))
    for name, data in {
        "README.md": b"(c) the authors\nconfig notes\n",
        "notes.txt": b"cartpole\nruns\n",
        "._good.pkl": b"\x00\x05\x16\x07",
        "empty": b"",
        "empty.npz": b"",
        "garbage.pkl": b"<html>",
        "pointer.npz": b"version https://git-lfs.github.com/spec/v1\n",
    }.items():
        work.save(name, data)
    os.mkfifo(work.logs / "pipe")
    (work.logs / "dangling").symlink_to("nowhere")
    (work.logs / "loop").symlink_to(work.logs)
    summary = work.ingest()
    assert statuses(summary) == {
        "good.pkl": "ingested",
        **dict.fromkeys(["README.md", "notes.txt", "._good.pkl", "empty", "pipe"], "ignored"),
        **dict.fromkeys(["empty.npz", "garbage.pkl", "pointer.npz", "dangling"], "refused"),
    }
    assert "git lfs pull" in summary["sources"][-1]["reason"]


def test_a_name_that_is_not_utf8_is_refused(work):
    work.save("good.pkl", episodes(2))
    work.save(os.fsdecode(b"\xff.pkl"), episodes(3))
    assert statuses(work.ingest())["\\xff.pkl"] == "refused"


def test_globs_and_overlapping_arguments(work):
    for number, name in enumerate(["a/x.pkl", "a/deep/y.pkl", "a/z.dat"]):
        work.save(name, [episode(number, 2)])
    summary = rollstore.ingest([f"{work.logs}/**/*.pkl", work.logs / "a/x.pkl"], work.path)
    assert summary["episodes"]["added"] == len(summary["sources"]) == 2


def test_equal_base_names_stay_apart(work):
    paths = [work.save(f"{name}/log.pkl", [episode(n, 2)]) for n, name in enumerate("ab")]
    rollstore.ingest(paths, work.path)
    assert work.column("source") == ["a/log.pkl", "b/log.pkl"]


def test_a_store_inside_the_folder_of_logs_is_not_read(work):
    work.path = work.logs / "store"
    work.read(episodes(2))
    assert statuses(work.ingest()) == {"log.pkl": "unchanged"}


def test_mistaken_paths(work):
    with pytest.raises(rollstore.RollstoreError, match="matches none"):
        rollstore.ingest([work.logs / "typo"], work.path)
    with pytest.raises(rollstore.IngestError, match="No logs were found"):
        work.ingest()
    log = work.save("log.pkl", episodes(2))
    with pytest.raises(rollstore.RollstoreError, match="holds other files"):
        rollstore.ingest([log], work.logs)
    with pytest.raises(rollstore.RollstoreError, match="is a file"):
        rollstore.ingest([work.logs], log)
    assert not work.path.exists()
