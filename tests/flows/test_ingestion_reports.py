"""What someone who watches a real Prefect server learns of an ingestion."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from prefect import flow
from prefect.automations import Automation
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.settings import PREFECT_API_URL, temporary_settings

import rollstore
from rollstore import flows
from rollstore.flows.reports import SET_ASIDE_EVENT, bounded, not_shown, table
from tests.flows.test_ingestion import newest_run
from tests.support import ROOT, ask, blocks, episode, episodes, wait_for

BAD_FILE = b"\x80\x04"
BAD_EPISODE = episode(9, 2) | {"rewards": [1, float("nan")]}
WARNING = 30


@pytest.fixture(autouse=True)
def api(prefect_api):
    with temporary_settings({PREFECT_API_URL: prefect_api}):
        yield prefect_api


@pytest.fixture
def alerts():
    """The messages that the documented automation has sent, to a webhook on loopback."""
    received = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        block = CustomWebhookNotificationBlock(
            name="alerts",
            url=f"http://127.0.0.1:{server.server_port}",
            json_data={"subject": "{{subject}}", "body": "{{body}}"},
        ).save("alerts", overwrite=True)
        document, _ = blocks(ROOT / "docs/operating.md", "yaml")
        automation = Automation(**yaml.safe_load(document.replace("BLOCK_ID", str(block)))).create()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield received
        server.shutdown()
        automation.delete()


def set_aside_events(api, work):
    query = {"filter": {"event": {"name": [SET_ASIDE_EVENT]}, "order": "ASC"}}
    events = ask(api, "events/filter", query)["events"]
    return [each for each in events if each["payload"]["store"] == str(work.path)]


def test_a_partial_run_has_names_warnings_and_a_state_that_says_so(work, api, monkeypatch):
    work.save("a.pkl", [episode(0, 2), BAD_EPISODE])
    work.save("bad\x1b.pkl", BAD_FILE)
    monkeypatch.chdir(work.folder)
    summary = flows.ingest(["logs"], "store")
    assert summary == rollstore.ingest(["logs"], "direct")

    run = newest_run(api)
    assert run["name"] == "logs into store"
    assert (run["state_type"], run["state_name"]) == ("COMPLETED", "Partial")
    assert run["state"]["message"] == "Committed version 1. Set aside: 1 refused, 1 quarantined."

    def tasks():
        found = ask(api, "task_runs/filter", {"flow_runs": {"id": {"any_": [run["id"]]}}})
        return {each["name"] for each in found}

    def warnings():
        query = {"logs": {"flow_run_id": {"any_": [run["id"]]}, "level": {"ge_": WARNING}}}
        return sorted(each["message"] for each in ask(api, "logs/filter", query))

    steps = {f"{step} logs into store" for step in ("lease", "plan", "commit")}
    wait_for(lambda: tasks() == {*steps, "read a.pkl and 1 more into store"}, seconds=30)
    wait_for(lambda: len(warnings()) >= 3, seconds=30)
    quarantined, refused, *others = warnings()
    assert others == summary["warnings"]
    assert quarantined.startswith("Quarantined a.pkl, rows")
    assert refused.startswith("Refused bad\\x1b.pkl: ")

    flows.ingest(["logs"], "store")
    assert newest_run(api)["state_name"] == "Completed"


def test_a_flow_that_calls_a_partial_run_gets_its_summary(work):
    work.save("a.pkl", [episode(0, 2), BAD_EPISODE])

    @flow
    def nightly():
        return flows.ingest([work.logs], work.path)["episodes"]["quarantined"]

    assert nightly() == 1


def test_the_documented_automation_alerts_once_for_each_problem(work, api, alerts):
    def run():
        return flows.ingest([str(work.logs)], str(work.path), return_state=True).name

    (work.logs / "gone.pkl").symlink_to("nowhere.pkl")  # Every run tries it, and refuses it.
    assert [run(), run()] == ["Failed", "Failed"]
    work.save("a.pkl", [episode(0, 2), BAD_EPISODE])
    assert [run(), run()] == ["Partial", "Partial"]
    work.save("a.pkl", [episode(0, 2), BAD_EPISODE, episode(1, 2)])  # It grew, and is read again.
    work.save("bad.pkl", BAD_FILE)
    assert run() == "Partial"

    def bodies():
        subject = f"Logs were set aside from {work.path}"
        return sorted(each["body"] for each in alerts if each["subject"] == subject)

    wait_for(lambda: "bad.pkl" in str(bodies()) and len(bodies()) >= 3, seconds=60)
    assert [[line.split(":")[0] for line in body.splitlines()] for body in bodies()] == [
        ["Quarantined a.pkl, rows 2"],
        ["Refused bad.pkl"],
        ["Refused gone.pkl"],
    ]
    wait_for(lambda: len(set_aside_events(api, work)) >= 3, seconds=30)
    payloads = [each["payload"] for each in set_aside_events(api, work)]
    numbers = [(each["version"], each["refused"], each["quarantined"]) for each in payloads]
    assert numbers == [(None, 1, 0), (1, 0, 1), (2, 1, 0)]


def test_a_run_takes_more_sources_than_the_server_would_record(work, api):
    sources = [work.save("a.pkl", episodes(2))]
    for number in range(5999):  # Files that take no time to read.
        sources.append(work.logs / f"{number:080}.pkl")
        sources[-1].symlink_to("nowhere.pkl")
    summary = flows.ingest.with_options(retries=0)(list(map(str, sources)), str(work.path))
    assert (len(summary["sources"]), summary["episodes"]["added"]) == (6000, 1)
    run = newest_run(api)
    assert "/a.pkl and 5,999 more into " in run["name"]
    assert run["parameters"]["sources"] == [*map(str, sources[:10]), "... and 5,990 more"]
    wait_for(lambda: set_aside_events(api, work), seconds=30)
    [event] = set_aside_events(api, work)
    assert event["payload"]["refused"] == 5999
    assert event["payload"]["reasons"][20:] == ["And 5,979 more."]


def test_a_long_line_keeps_its_ends():
    [line] = bounded([f"start{'x' * 5000}end"])
    assert (line[:5], line[-3:], len(line)) == ("start", "end", 1005)


def test_rows_that_a_table_cut_off_are_news_only_if_their_number_changes():
    rows = [{"path": f"{number}.pkl"} for number in range(503)]
    shown = "\n\n".join(table("Refused", rows[:502]))
    assert not_shown(rows[:502], shown) == []
    assert rows[502] in not_shown(rows, shown)
