"""The flow, run by the command against real Prefect servers."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from contextlib import closing

import psutil
import pytest

import rollstore
from rollstore import upkeep
from tests.support import ask, cli, episode, episodes, wait_for
from tests.tasks.committing.test_rereading import MISREADINGS, misreading


def newest_run(api):
    return ask(api, "flow_runs/filter", {"sort": "START_TIME_DESC", "limit": 1})[0]


def test_the_flow_fans_out_and_gives_what_the_direct_path_gives(work, prefect_api):
    for number in range(300):  # More than one batch.
        work.save(f"ep{number}.pkl", [episode(number % 290, 3)])
    for number in range(300, 600):
        work.save(f"ep{number}.pkl", [episode(number, 2)])
    work.save("bad.pkl", b"\x80\x04")
    arguments = ["ingest", work.logs, "--into", work.folder / "flow", "--workers", "2", "--json"]
    result = cli(*arguments, env={"PREFECT_API_URL": prefect_api})
    assert result.returncode == 3, result.stderr
    assert json.loads(result.stdout) == work.ingest(workers=1)
    assert rollstore.open(work.folder / "flow").episodes == work.store.episodes

    run = newest_run(prefect_api)
    assert (run["state_type"], run["state_name"]) == ("COMPLETED", "Partial")
    query = {"flow_runs": {"id": {"any_": [run["id"]]}}}
    deadline, steps = time.monotonic() + 60, []
    while "commit" not in steps and time.monotonic() < deadline:  # Task runs are recorded later.
        time.sleep(0.2)
        steps = [task["name"].split()[0] for task in ask(prefect_api, "task_runs/filter", query)]
    assert sorted(steps) == ["commit", "lease", "plan", "read", "read"]


def test_the_flow_rereads(work, prefect_api):
    work.save("log.pkl", episodes(3, 4))
    with misreading(MISREADINGS["shifted"]):
        work.ingest()
    arguments = ["ingest", work.logs, "--into", work.path, "--reread", "--json"]
    result = cli(*arguments, env={"PREFECT_API_URL": prefect_api})
    assert json.loads(result.stdout)["episodes"]["replaced"] == 2


def test_the_flow_merges_a_store(work, prefect_api):
    work.read(episodes(2, 3))
    upkeep.label(work.path, {0: {"good": True}})
    upkeep.exclude(work.path, [1])
    both = work.folder / "both"
    result = cli("ingest", work.path, "--into", both, env={"PREFECT_API_URL": prefect_api})
    assert result.returncode == 0, result.stderr
    assert rollstore.open(both).episodes["meta.good"].to_pylist() == [True]


def test_a_run_that_reads_nothing_fails_with_a_plain_message(work, prefect_api):
    work.save("bad.pkl", b"\x80\x04")
    result = cli("ingest", work.logs, "--into", work.path, env={"PREFECT_API_URL": prefect_api})
    assert result.returncode == 1
    assert result.stderr.startswith("error: No episode could be read")
    assert "Traceback" not in result.stderr
    assert newest_run(prefect_api)["state_type"] == "FAILED"


def test_with_no_server_a_temporary_one_keeps_its_history_in_the_prefect_home(work):
    work.save("a.pkl", episodes(2, 3))
    home = work.folder / "home"
    result = cli(
        "ingest", "logs", "--into", "store", cwd=work.folder, env={"PREFECT_HOME": str(home)}
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert work.column("length") == [2, 3]
    with closing(sqlite3.connect(home / "prefect.db")) as history:
        assert history.execute("select state_type from flow_run").fetchall() == [("COMPLETED",)]


def test_a_configured_server_that_is_down_is_explained(work):
    work.save("a.pkl", episodes(2))
    with socket.socket() as closed:  # Bound and not listening, so that nothing else has the port.
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/api"
        result = cli("ingest", work.logs, "--into", work.path, env={"PREFECT_API_URL": url})
    assert result.returncode == 1
    assert f"{url} does not answer" in result.stderr
    assert "--direct" in result.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_temporary_server_never_outlives_the_command(work, stop):
    """Ctrl-C reaches a terminal's whole process group. A check holds the run until then."""
    work.save("a.pkl", episodes(2))
    script = (
        "import rollstore, signal, time\n"
        "from rollstore import progress; from rollstore.__main__ import main\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # As on a terminal.
        "def hold(episode):\n"
        "    from prefect.settings import PREFECT_API_URL as url; print(url.value(), flush=True)\n"
        "    while True: time.sleep(0.05); progress.meter().advance(0)\n"
        "rollstore.register_check('hold', hold); main()"
    )
    command = [sys.executable, "-c", script, "ingest", work.logs, "--into", work.path]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            address = ("127.0.0.1", urllib.parse.urlsplit(process.stdout.readline()).port)
            socket.create_connection(address).close()
            os.killpg(process.pid, stop)
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert (process.returncode, errors) == {
        signal.SIGINT: (130, "Interrupted. It is safe to run the command again.\n"),
        signal.SIGKILL: (-9, ""),
    }[stop]
    for _ in range(150):
        with socket.socket() as probe:
            if probe.connect_ex(address):
                break
        time.sleep(0.2)
    else:
        pytest.fail("the server is still listening")
    assert not (work.path / "versions").exists()


def test_ctrl_c_while_a_local_dask_cluster_starts_is_quiet_and_leaves_no_worker(work, prefect_api):
    work.save("a.pkl", episodes(2))
    script = (
        "import signal; from rollstore.__main__ import main\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler); main()"  # As on a terminal.
    )
    command = [sys.executable, "-c", script, "ingest", work.logs, "--into", work.path]
    with psutil.Popen(
        [*command, "--dask", "local", "--workers", "1"],
        env={**os.environ, "PREFECT_API_URL": prefect_api},
        start_new_session=True,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:

        def workers():
            return [each for each in process.children() if "spawn_main" in str(each.cmdline())]

        try:
            wait_for(workers, seconds=60)
            starting = workers()
            os.killpg(process.pid, signal.SIGINT)
            errors = process.communicate(timeout=60)[1]
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    assert (process.returncode, errors) == (
        130,
        "Interrupted. It is safe to run the command again.\n",
    )
    assert psutil.wait_procs(starting, timeout=10)[1] == []
    assert not (work.path / "versions").exists()
