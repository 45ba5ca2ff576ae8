"""Schedules, run by the commands that a user would type."""

import os
import re
import signal
import socket
import subprocess
import sys
import textwrap
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest
from prefect import get_client
from prefect.settings import PREFECT_API_URL, temporary_settings

from rollstore import flows
from rollstore.deployments.serving import _ONE_RUN_AT_A_TIME, _take_over
from rollstore.errors import UsageError
from tests.support import ROOT, ask, blocks, cli, episodes, python, wait_for
from tests.upkeep.derivation import functions


@pytest.fixture
def prefect_api(prefect_api):
    """The shared server. Deployments that stayed on it would start runs during other tests."""
    yield prefect_api
    with temporary_settings({PREFECT_API_URL: prefect_api}), get_client(sync_client=True) as client:
        for deployment in client.read_deployments():
            client.delete_deployment(deployment.id)


@contextmanager
def running(program, *arguments, env, **options):
    """In a process group of its own, all of which ends with the block."""
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]
    with subprocess.Popen(
        command, env={**os.environ, **env}, text=True, start_new_session=True, **options
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def runs(api, name):
    query = {"deployments": {"name": {"any_": [name]}}, "sort": "EXPECTED_START_TIME_ASC"}
    return ask(api, "flow_runs/filter", query)


def states(api, name="ingest"):
    return [run["state_type"] for run in runs(api, name)]


def version(work):
    return len(list(work.path.glob("versions/*.json")))


def test_serve_runs_its_own_server_and_ingests_what_is_dropped_into_the_folder(work):
    arguments = [
        "serve",
        "logs",
        "--into",
        "store",
        "--every",
        "2s",
        "--settle",
        "0",
        "--port",
        "0",
    ]
    options = {"cwd": work.folder, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with running(
        "rollstore", *arguments, env={"PREFECT_HOME": str(work.folder / "home")}, **options
    ) as serve:
        address, port = re.search(r"http://127\.0\.0\.1:(\d+)", serve.stdout.readline()).group(0, 1)
        assert b"<html" in urllib.request.urlopen(address, timeout=30).read()
        work.save(".a.pkl", episodes(2, 3)).rename(work.logs / "a.pkl")
        wait_for(lambda: version(work))
        assert work.column("length") == [2, 3]

        api = f"{address}/api"
        finished = states(api).count("COMPLETED")
        wait_for(lambda: states(api).count("COMPLETED") >= finished + 2)
        assert version(work) == 1
        assert "CANCELLED" in states(api)  # Runs take longer than this schedule gives them.
        assert "FAILED" not in states(api)
        assert len(ask(api, "automations/filter", {})) == 1
        serve.send_signal(signal.SIGTERM)
        assert serve.wait(60) == 0
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(port)))


def test_serve_schedules_by_cron_in_utc(work, prefect_api):
    """Monthly, because a server schedules no run that is over 100 days away."""
    arguments = ["serve", work.logs, "--into", work.path, "--cron", "30 4 1 * *", "--name", "utc"]
    env = {"PREFECT_API_URL": prefect_api, "TZ": "Asia/Tokyo"}
    with running("rollstore", *arguments, env=env, stdout=subprocess.DEVNULL):
        wait_for(lambda: runs(prefect_api, "utc"))
        assert "-01T04:30:00Z" in runs(prefect_api, "utc")[0]["expected_start_time"]


def test_serve_frees_the_slot_of_a_killed_run_and_leaves_other_stores_alone(work, prefect_api):
    def propose():
        run = ask(prefect_api, f"deployments/{deployment}/create_flow_run", {})
        reply = ask(prefect_api, f"flow_runs/{run['id']}/set_state", {"state": {"type": "PENDING"}})
        return reply["state"]["type"]

    with temporary_settings({PREFECT_API_URL: prefect_api}):
        options = {"cron": "0 0 1 1 *", "concurrency_limit": _ONE_RUN_AT_A_TIME}
        parameters = {"sources": ["/logs"], "into": "/store"}
        deployment = flows.ingest.to_deployment("held", parameters=parameters, **options).apply()
        assert [propose(), propose()] == ["PENDING", "CANCELLED"]
        with pytest.raises(UsageError, match="already ingests into /store"):
            _take_over("held", "/another")
        _take_over("held", "/store")
        assert propose() == "PENDING"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "Give one schedule"),
        (["--every", "1m", "--settle", "long"], 2, "a duration with a unit"),
        (["--cron", "noon"], 2, "--cron must be like"),
    ],
)
def test_serve_checks_its_arguments_first(work, arguments, status, words):
    result = cli("serve", work.logs, "--into", work.path, *arguments)
    assert (result.returncode, words in result.stderr) == (status, True)


def test_serve_refuses_more_sources_than_a_deployment_holds(work):
    sources = [work.save(f"{'x' * 80}.pkl", episodes(2))] * 6000
    result = cli("serve", *sources, "--into", work.path, "--every", "1m")
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert line.startswith("error: 6,000 sources are more than a deployment can hold.")


def test_a_process_worker_runs_the_deployments_of_prefect_yaml(work, prefect_api):
    work.save("a.pkl", episodes(2, 3))
    (work.folder / "prefect.yaml").write_text(python("-m", "rollstore.deployments").stdout)
    env = {
        "PREFECT_API_URL": prefect_api,
        "PREFECT_WORKER_QUERY_SECONDS": "1",
        "DO_NOT_TRACK": "1",
        "ROLLSTORE_SOURCE": str(work.logs),
        "ROLLSTORE_STORE": str(work.path),
        "ROLLSTORE_POOL": "pool",
    }

    def prefect(*arguments):
        result = python("-m", "prefect", "--no-prompt", *arguments, env=env, cwd=work.folder)
        assert result.returncode == 0, result.stdout + result.stderr

    start = ["worker", "start", "--pool", "pool", "--type", "process", "--install-policy", "never"]
    with running("prefect", *start, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        wait_for(
            lambda: [p for p in ask(prefect_api, "work_pools/filter", {}) if p["base_job_template"]]
        )
        prefect("deploy", "--all")
        prefect("deployment", "run", "ingest/ingest", "--watch", "--watch-interval", "1")
        assert work.column("length") == [2, 3]

        known = {each["name"]: each["id"] for each in ask(prefect_api, "deployments/filter", {})}
        ask(prefect_api, f"deployments/{known['maintain']}/create_flow_run", {})
        relative = {"parameters": {"store": "store"}}
        run = ask(prefect_api, f"deployments/{known['verify']}/create_flow_run", relative)
        wait_for(lambda: "COMPLETED" in states(prefect_api, "maintain"))
        wait_for(lambda: "FAILED" in states(prefect_api, "verify"))
    [run] = ask(prefect_api, "flow_runs/filter", {"flow_runs": {"id": {"any_": [run["id"]]}}})
    assert "is a relative path" in run["state"]["message"]


def test_the_documented_trigger_starts_training_on_the_new_version(work, prefect_api):
    _, trigger = blocks(ROOT / "docs/operating.md", "yaml")
    (work.folder / "train.py").write_text(
        "from prefect import flow\n@flow\ndef train(version: int): ..."
    )
    (work.folder / "prefect.yaml").write_text(
        "pull: []\ndeployments:\n- name: train\n  entrypoint: train.py:train\n"
        + textwrap.indent(trigger.replace("/data/cheetah", str(work.path)), "  ")
    )
    ask(prefect_api, "work_pools/", {"name": "trainers", "type": "process"})
    env = {"PREFECT_API_URL": prefect_api, "DO_NOT_TRACK": "1"}
    deploy = ["--no-prompt", "deploy", "--name", "train", "--pool", "trainers"]
    result = python("-m", "prefect", *deploy, env=env, cwd=work.folder)
    assert result.returncode == 0, result.stdout + result.stderr

    work.save("a.pkl", episodes(2, 3))
    assert cli("ingest", work.logs, "--into", work.path, env=env).returncode == 0
    wait_for(lambda: runs(prefect_api, "train"))
    assert [int(run["parameters"]["version"]) for run in runs(prefect_api, "train")] == [1]


def test_new_episodes_trigger_the_derive_deployment(work, prefect_api):
    work.save("a.pkl", episodes(2, 3))
    document = python("-m", "rollstore.deployments", "--derive").stdout
    (work.folder / "prefect.yaml").write_text(document)
    env = {
        "PREFECT_API_URL": prefect_api,
        "PREFECT_WORKER_QUERY_SECONDS": "1",
        "PYTHONPATH": str(ROOT),
        "ROLLSTORE_STORE": str(work.path),
        "ROLLSTORE_POOL": "derivers",
        "ROLLSTORE_FUNCTION": f"{functions.__name__}:relabel",
        "ROLLSTORE_DERIVATION": "reward-v1",
    }
    ask(prefect_api, "work_pools/", {"name": "derivers", "type": "process"})
    start = ["worker", "start", "--pool", "derivers", "--install-policy", "never"]
    with running("prefect", *start, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        query = {"work_pools": {"name": {"any_": ["derivers"]}}}
        wait_for(lambda: ask(prefect_api, "work_pools/filter", query)[0]["base_job_template"])
        deploy = ["--no-prompt", "deploy", "--name", "derive"]
        result = python("-m", "prefect", *deploy, env=env, cwd=work.folder)
        assert result.returncode == 0, result.stdout + result.stderr
        assert cli("ingest", work.logs, "--into", work.path, env=env).returncode == 0
        wait_for(lambda: "COMPLETED" in states(prefect_api, "derive"), seconds=120)
    functions.assert_relabelled(work.store)
    [run] = [run for run in runs(prefect_api, "derive") if run["state_type"] == "COMPLETED"]
    assert run["created_by"]["type"] == "AUTOMATION"
