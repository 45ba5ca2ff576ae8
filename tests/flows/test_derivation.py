"""The derive flow and its command, against a real server."""

import re

import pytest
from prefect.settings import PREFECT_API_URL, temporary_settings

import rollstore
from rollstore import flows
from rollstore.flows.reports import DERIVED_EVENT
from tests.flows.test_flows import artifacts, shown_text
from tests.flows.test_ingestion import newest_run
from tests.support import ask, cli, episodes, wait_for
from tests.upkeep.derivation import functions
from tests.upkeep.derivation.functions import assert_relabelled


@pytest.fixture(autouse=True)
def api(prefect_api):
    with temporary_settings({PREFECT_API_URL: prefect_api}):
        yield prefect_api


def test_batches_become_one_version_with_an_artifact_and_an_event(work, api):
    work.read(episodes(2, 3, 4, 5))
    arguments = str(work.path), f"{functions.__name__}:relabel", "a_b_.c"
    assert flows.derive(*arguments, workers=3)["episodes"] == 4
    assert_relabelled(work.store)
    assert len(list(work.path.glob("parts/*"))) == 2
    assert re.fullmatch(r"a_b_\.c in \S+/store", newest_run(api)["name"])
    left = artifacts(api)
    assert left["progress"] == 100
    assert "Committed version 2, with 'a_b_.c' derived for 4 episodes." in shown_text(
        left["derive"]
    )
    assert not flows.derive(*arguments)["committed"]

    def announced():
        events = ask(api, "events/filter", {"filter": {"event": {"name": [DERIVED_EVENT]}}})
        return [e["payload"] for e in events["events"] if e["payload"]["store"] == str(work.path)]

    wait_for(announced)
    assert announced() == [{"store": str(work.path), "version": 2, "name": "a_b_.c", "episodes": 4}]


def uneven(episode):
    return {"x": episode["action"] / 1 if episode["id"] == 2 else episode["action"]}


@pytest.mark.parametrize("function", [f"{functions.__name__}:fails_on_two", f"{__name__}:uneven"])
def test_a_bad_batch_fails_the_run_and_commits_nothing(work, function):
    work.read(episodes(2, 3, 4, 5))
    with pytest.raises(rollstore.RollstoreError, match="failed on episode 2"):
        flows.derive(str(work.path), function, "bad", workers=1)
    assert (work.store.version, len(list(work.path.glob("parts/*")))) == (1, 1)


def test_the_command_runs_a_module_of_the_current_folder_on_dask(work, api):
    work.read(episodes(2, 3, 4))
    (work.folder / "mine.py").write_text(
        "from distributed import get_worker\n"
        "f = lambda e: {'reward': -e['action'], 'steps': len(e['action']), 'by': get_worker().id}"
    )
    arguments = ["derive", "store", "mine:f", "--name", "r", "--dask", "local", "--workers", "2"]
    result = cli(*arguments, env={"PREFECT_API_URL": api}, cwd=work.folder)
    assert result.returncode == 0, result.stderr
    assert_relabelled(work.store)
    assert all(each.startswith("Worker-") for each in work.column("meta.by"))
