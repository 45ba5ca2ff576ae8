import json

import pytest

import rollstore
from rollstore.logs import plugins
from tests.support import assert_episodes, cli, episodes

PIECES = episodes(3, 4)
ODD = {"format": "odd", "payload": [list(piece.items()) for piece in PIECES]}
PLUGIN = """
def layout(tree):
    return [dict(pairs) for pairs in tree["payload"]] if "payload" in tree else None

def check(episode):
    return "an odd length" if len(episode["action"]) % 2 else None
"""


@pytest.fixture(autouse=True)
def plugin(monkeypatch):
    monkeypatch.setattr(plugins, "_registered", {"layouts": {}, "checks": {}})
    exec(PLUGIN, names := {})
    return names


def test_a_registered_layout_reads_a_file_that_was_refused(work, plugin):
    work.save("plain.pkl", PIECES[:1])
    work.read(ODD)
    assert work.summary["sources"][0]["status"] == "refused"
    rollstore.register_layout("odd", plugin["layout"])
    work.ingest()
    assert_episodes(work, PIECES)


def test_a_registered_check_has_a_level_like_any_other(work, plugin):
    rollstore.register_check("even", plugin["check"])
    work.read(PIECES)
    assert [(e["check"], e["found"]) for e in work.summary["quarantine"]] == [
        ("even", "an odd length")
    ]
    assert "an odd length" in work.ingest('checks.even = "warn"')["warnings"][0]
    assert len(work.store) == 2


def test_a_plugin_that_fails_is_named(work):
    rollstore.register_layout("broken", lambda tree: 1 / 0)
    assert "The layout 'broken' failed on it with ZeroDivisionError" in work.refusal(PIECES)


def test_entry_points_reach_the_command(work):
    site = work.folder / "site"
    (site / "odd-1.dist-info").mkdir(parents=True)
    (site / "odd.py").write_text(PLUGIN)
    (site / "odd-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: odd\nVersion: 1\n")
    points = "[rollstore.layouts]\nodd = odd:layout\n[rollstore.checks]\neven = odd:check\n"
    (site / "odd-1.dist-info/entry_points.txt").write_text(points)
    result = cli("inspect", work.save("log.pkl", ODD), "--json", env={"PYTHONPATH": str(site)})
    [report] = json.loads(result.stdout)["sources"]
    assert (result.returncode, report["layout"], report["lengths"]) == (3, "odd", [4])
