"""The flows in this process, against a real server: reports, retries, maintenance and Dask."""

import errno
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
from markdown_it import MarkdownIt
from prefect.settings import PREFECT_API_URL, temporary_settings

import rollstore
from rollstore import flows
from rollstore.flows.reports import EVENT, table
from rollstore.loaders import ReplayBuffer
from rollstore.logs import plugins
from rollstore.storage.backends import local
from rollstore.tasks import plan, prefect_tasks
from rollstore.upkeep import verify
from tests.auditing.demos import demonstration
from tests.cameras import films
from tests.support import ask, episode, episodes, flip_bit, free_port, wait_for

NASTY = "<b>__x__ | [a](javascript:1) `&amp;` \\*.pkl"


@pytest.fixture(autouse=True)
def api(prefect_api):
    with temporary_settings({PREFECT_API_URL: prefect_api}):
        yield prefect_api


def artifacts(api):
    [run] = ask(api, "flow_runs/filter", {"sort": "START_TIME_DESC", "limit": 1})
    found = ask(api, "artifacts/filter", {"flow_runs": {"id": {"any_": [run["id"]]}}})
    return {(each["key"] or str(each["type"])).partition("-")[0]: each["data"] for each in found}


def shown_text(markdown):
    """The text of each paragraph and cell, which must have no markup in it."""
    inline = [t for t in MarkdownIt().enable("table").parse(markdown) if t.type == "inline"]
    assert {child.type for token in inline for child in token.children} == {"text"}
    return ["".join(child.content for child in token.children) for token in inline]


def test_a_run_leaves_artifacts_and_announces_only_changed_episodes(work, api):
    work.save("good.pkl", episodes(2))
    work.save(NASTY, [episode(1, 2) | {"rewards": [1, float("nan")]}])
    arguments = [str(work.logs)], str(work.path)
    flows.ingest(*arguments)
    left = artifacts(api)
    assert left["progress"] == 100
    assert "Committed version 1." in shown_text(left["summary"])
    assert {NASTY, "finite"} <= set(shown_text(left["quarantine"]))

    work.save("good.pkl", episodes(2))  # Touched: a version, with the same episodes.
    flows.ingest(*arguments)
    work.save("good.pkl", episodes(2, 3, first=5))
    flows.ingest(*arguments)

    def announced():
        events = ask(api, "events/filter", {"filter": {"event": {"name": [EVENT]}}})["events"]
        return sorted(
            e["payload"]["version"] for e in events if e["payload"]["store"] == str(work.path)
        )

    wait_for(lambda: 3 in announced())
    assert announced() == [1, 3]


def test_text_stays_text_in_a_table():
    assert shown_text("\n\n".join(table("T", [{"a": "1.\n# x |"}]))) == ["T", "a", "1.\\n# x |"]


@pytest.mark.parametrize(("code", "tries"), [(errno.EIO, 2), (errno.ENOSPC, 1)])
def test_a_task_is_tried_again_only_if_its_error_may_pass(work, monkeypatch, code, tries):
    work.save("a.pkl", episodes(2))
    real, links = os.link, []

    def flaky(*arguments):
        links.append(real(*arguments) if links else None)
        if len(links) == 1:
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(local.os, "link", flaky)
    monkeypatch.setattr(prefect_tasks.commit_task, "retry_delay_seconds", 0)
    state = flows.ingest([str(work.logs)], str(work.path), return_state=True)
    assert (len(links), state.is_completed()) == (tries, tries == 2)


def test_maintain_and_verify(work, api):
    for number in range(3):
        work.read(episodes(2, first=number), name=f"{number}.pkl")
    assert flows.maintain(str(work.path), grace="0", dry_run=True)["compact"] is None
    assert flows.maintain(str(work.path), grace="0")["gc"]["expired"] == [1, 2, 3]
    assert flows.verify(str(work.path))["parts"] == 1
    flip_bit(next(work.path.glob("parts/*/data/action/c.0")), 3)
    with pytest.raises(rollstore.RollstoreError, match="fails its checksum"):
        flows.verify(str(work.path))
    assert "fails its checksum" in shown_text(artifacts(api)["verify"])


def test_an_audit_leaves_its_findings_as_text(work, api):
    demos = [demonstration(seed, cameras=False) for seed in range(8)]
    for demo in demos:
        demo["observation"] = {"<b>x|y*": demo["observation"]["state"]}
    demos[5]["observation"]["<b>x|y*"][:, 3] = 0
    work.save("log.pkl", demos)
    work.ingest()
    outcome = flows.audit(str(work.path), label=True)
    [finding], text = outcome["findings"], shown_text(artifacts(api)["audit"])
    assert (finding["id"], outcome["labelled_version"]) == (5, 2)
    assert finding["detail"] in text
    assert f"rollstore exclude {work.path} 5 --reason audit" in text


def test_maintain_keeps_a_buffer_s_checkpoints_small(work):
    buffer = ReplayBuffer(100)
    for number in range(3):
        buffer.add({"action": [number] * 4})
        buffer.checkpoint(work.path)
    done = flows.maintain(str(work.path), grace="0")
    assert (done["compact"]["parts_after"], done["gc"]["expired"]) == (1, [1, 2, 3])
    assert len(list(work.path.glob("parts/*"))) == 1
    assert ReplayBuffer.restore(work.path).ids == buffer.ids


def save_batches(work, monkeypatch, count):
    monkeypatch.setattr(plan, "LARGEST_BATCH", 1)
    for number in range(count):
        work.save(f"ep{number}.pkl", [episode(number, 3), episode(number + 1, 3)])
    work.save("bad.pkl", b"\x80\x04")


def test_a_local_dask_cluster_gives_what_one_process_does(work, monkeypatch):
    save_batches(work, monkeypatch, 4)
    summary = flows.ingest([str(work.logs)], str(work.folder / "dask"), workers=2, dask="local")
    assert summary == work.ingest(workers=1)
    assert rollstore.open(work.folder / "dask").episodes == work.store.episodes


def test_cameras_are_ingested_on_dask(work, monkeypatch):
    monkeypatch.setattr(plan, "LARGEST_BATCH", 1)
    films.lerobot_2(work.logs / "first", {1: 33})
    films.lerobot_3(work.logs / "second", {2: 7, 3: 21})
    flows.ingest([str(work.logs)], str(work.path), workers=2, dask="local")
    films.assert_aligned(work.store, [33, 7, 21])
    assert verify(work.path)["problems"] == []


# The first worker to have written three parts kills itself, with the last of them unreported.
DYING = """
import os, signal
from rollstore.storage.parts.writer import EpisodeWriter
close, closed = EpisodeWriter.__exit__, []

def dying(self, *exception):
    close(self, *exception)
    closed.append(self)
    if len(closed) == 3 and not os.path.exists(os.environ["GRAVE"]):
        os.mkdir(os.environ["GRAVE"])
        os.kill(os.getpid(), signal.SIGKILL)

def dask_setup(worker):
    EpisodeWriter.__exit__ = dying
"""


def test_a_dask_worker_that_is_killed_in_mid_run_costs_nothing(work, monkeypatch):
    save_batches(work, monkeypatch, 11)
    (preload := work.folder / "dying.py").write_text(DYING)
    address, grave = f"tcp://127.0.0.1:{free_port()}", work.folder / "grave"
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--host", "127.0.0.1", "--no-nanny", "--nthreads", "1"]
    with ExitStack() as stack:
        processes = []
        for arguments in [["scheduler", "--host", address], *[[*worker, "--preload", preload]] * 2]:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *quiet],
                env={**os.environ, "GRAVE": str(grave)},
                stderr=subprocess.DEVNULL,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        summary = flows.ingest([str(work.logs)], str(work.folder / "dask"), dask=address)
        assert sorted(str(process.poll()) for process in processes) == ["-9", "None", "None"]
        assert summary == work.ingest(workers=1)
        assert rollstore.open(work.folder / "dask").episodes == work.store.episodes
        assert verify(work.folder / "dask")["problems"] == []

        monkeypatch.setattr(plugins, "_registered", {"layouts": {}, "checks": {}})
        rollstore.register_check("mine", lambda episode: None)
        with pytest.raises(rollstore.RollstoreError, match="plugins as entry points"):
            flows.ingest([str(work.logs / "ep0.pkl")], str(work.folder / "other"), dask=address)
