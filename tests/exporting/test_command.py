import json

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from rollstore.cli.app import app
from tests.exporting.stores import column, steps, stored


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pieces = [steps(number, 1) for number in range(12)]
    return stored(tmp_path, pieces, "[split]\ntrain = 0.5\nval = 0.5\ntest = 0.0")


def run(*arguments, format="parquet", status=0):
    command = ["export", "store", "--format", format, "--out", "out", *arguments]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == status, result.output
    return result.output


def exported_ids():
    return pq.read_table("out")["episode_id"].to_pylist()


def test_it_selects_and_says_what_it_did(store, tmp_path):
    assert run().splitlines()[:2] == [
        f"Exported 12 episodes (12 steps) of version 2 to {tmp_path / 'out'}, as parquet.",
        "Warnings:",
    ]
    assert "out exists" in run(status=1)
    run("--overwrite", "--ids", "1,2, 5-7")
    assert exported_ids() == [1, 2, 5, 6, 7]
    run("--overwrite", "--split", "val")
    assert exported_ids() == column(store.select(split="val"), "id")
    assert json.loads(run("--overwrite", "--version", "1", "--ids", "1", "--json")) == {
        "path": str(tmp_path / "out"),
        "format": "parquet",
        "version": 1,
        "episodes": 1,
        "steps": 1,
        "warnings": [],
    }


def test_wrong_usage_and_wrong_selections(store):
    assert "'npz', 'zarr2', 'parquet', 'minari'" in run(format="csv", status=2)
    for ids in ("", "a", "7-5", "1,,2", "-1"):
        assert "neither an id nor a range" in run("--ids", ids, status=2)
    assert "no episode with id 12" in run("--ids", "0-99999999999", status=1)
    assert "nothing to export" in run("--split", "test", status=1)
