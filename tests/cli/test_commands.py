import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from rollstore.cli.app import app
from tests.support import cli, episode, episodes, flip_bit


def ingest(work, *options):
    return cli("ingest", work.logs, "--into", work.path, "--direct", *options)


def test_the_summary_is_short_and_the_json_is_one_object(work):
    work.save("a.pkl", episodes(2, 3))
    first = ingest(work)
    assert first.returncode == 0
    assert first.stdout.splitlines()[:4] == [
        "Committed version 1.",
        "  sources   1 ingested",
        "  episodes  2 added",
        "  rows      5 read: 5 kept",
    ]
    again = ingest(work, "--json")
    assert again.returncode == 0
    assert json.loads(again.stdout) == work.ingest()
    assert json.loads(again.stdout)["sources"] == [
        {"path": "a.pkl", "status": "unchanged", "reason": None}
    ]


@pytest.mark.parametrize("bad", [b"\x80\x04", [episode(1, 2), episode(2, 0)]])
def test_status_3_only_in_the_run_that_set_something_aside(work, bad):
    work.save("good.pkl", episodes(2))
    work.save("bad\x1b[2J.pkl", bad)
    first = ingest(work)
    assert (first.returncode, ingest(work).returncode) == (3, 0)
    assert "bad\\x1b[2J.pkl" in first.stdout


def test_status_1_when_no_source_can_be_read(work):
    work.save("bad.pkl", b"\x80\x04")
    result = ingest(work, "--json")
    assert result.returncode == 1
    assert result.stderr.startswith("error: No episode could be read")
    assert json.loads(result.stdout)["sources"][0]["status"] == "refused"


@pytest.mark.parametrize(
    "arguments", [["ingest", "logs"], ["ingest", "x", "--into", "y", "--workers", "0"]]
)
def test_status_2_for_wrong_usage(arguments):
    assert cli(*arguments).returncode == 2


def test_info(work):
    work.read([{**episode(0, 2), "task": "lift"}, episode(1, 4, "truncated")])
    facts = json.loads(cli("info", work.path, "--json").stdout)
    assert (facts["version"], facts["episodes"], facts["steps"]) == (1, 2, 6)
    assert facts["return"] == {"min": 2, "max": 8, "mean": 5}
    assert facts["fields"]["observation"] == {"dtype": "float32", "shape": [2]}
    text = cli("info", work.path).stdout
    assert "1 terminated, 1 truncated" in text
    assert "meta.task" in text


def test_verify(work):
    work.read(episodes(2))
    assert cli("verify", work.path).returncode == 0
    flip_bit(next(work.path.glob("parts/*/data/reward/c.0")), 0)
    result = cli("verify", work.path)
    assert result.returncode == 1
    assert "data/reward/c.0 fails its checksum" in result.stdout


@pytest.mark.parametrize("command", ["info", "verify"])
def test_a_missing_store_is_a_message_and_not_a_traceback(tmp_path, command):
    result = cli(command, tmp_path / "nothing")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert result.stderr.startswith("error: There is no store at")


def test_a_terminal_gets_a_progress_bar(work):
    work.save("a.pkl", episodes(2))
    screen, terminal = pty.openpty()
    command = [Path(sys.executable).with_name("rollstore"), "ingest", work.logs, "--direct"]
    result = subprocess.run(
        [*command, "--into", work.path, "--json"],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env={**os.environ, "TERM": "xterm"},
        timeout=120,
    )
    assert b"Reading" in os.read(screen, 1 << 16)
    assert json.loads(result.stdout)["version"] == 1
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(("sink", "status"), [("pipe", 0), ("/dev/full", 1)])
def test_output_that_cannot_be_written(work, sink, status):
    work.read(episodes(2))
    reader, closed = os.pipe()
    os.close(reader)
    if sink != "pipe" and not os.path.exists(sink):
        pytest.skip(f"no {sink}")
    with open(closed, "w") as pipe, open(os.devnull if sink == "pipe" else sink, "w") as full:
        result = subprocess.run(
            [sys.executable, "-m", "rollstore", "info", work.path],
            stdout=pipe if sink == "pipe" else full,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert (result.returncode, result.stderr.count("\n")) == (status, status)


def test_every_command_explains_itself_and_its_arguments():
    for name, command in typer.main.get_command(app).commands.items():
        result = CliRunner().invoke(app, [name, "--help"])
        assert (result.exit_code, command.help.split()[0] in result.output) == (0, True), name
        assert [each.name for each in command.params if not each.help] == [], name
