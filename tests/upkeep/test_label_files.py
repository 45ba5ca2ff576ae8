import json

import pyarrow as pa
import pyarrow.csv
import pytest
from typer.testing import CliRunner

import rollstore
from rollstore import upkeep
from rollstore.cli.app import app
from tests.support import episode


@pytest.fixture
def logged(work):
    work.read([episode(n, 2) | {"success": False, "by": "log"} for n in range(3)])
    return work


def label(work, name, content):
    (path := work.folder / name).write_bytes(content.encode() if type(content) is str else content)
    return upkeep.label(work.path, path)


@pytest.mark.parametrize(
    ("name", "content", "key", "column"),
    [
        ("a.csv", "id,success\n0,true\n1,\n2,True\n", "success", [True, False, True]),
        ("a.CSV", "\ufeffid,success,\r\n0,TRUE,\r\n,,\r\n", "success", [True, False, False]),
        ("a.csv", "success,id\n1.0,2.0\n,1.0\n", "success", [False, False, True]),
        ("a.csv", "id;x\n0;a,b\n", "x", ["a,b", None, None]),
        ("a.csv", "id, x\n0, 3\n1, -4 \n", "x", [3, -4, None]),
        ("a.csv", "id,x\n0,3\n1,.5\n2,1E-2\n", "x", [3.0, 0.5, 0.01]),
        ("a.csv", "id,x\n0,9007199254740993\n", "x", [2**53 + 1, None, None]),
        ("a.csv", "id,x\n0,007\n1,120\n", "x", ["007", "120", None]),
        ("a.csv", "id,meta.by\n0,1.10\n1,true\n", "by", ["1.10", "true", "log"]),
        ("a.csv", "id,x\n0,NA\n1,2024-01-02\n2,null\n", "x", ["NA", "2024-01-02", "null"]),
        ("a.csv", 'id,x\n0,"ö, ""b""\nc"\n', "x", ['ö, "b"\nc', None, None]),
        ("a.json", '[{"id": 1, "by": "007"}, {"id": 2, "by": null}]', "by", ["log", "007", "log"]),
        ("a.json", '\ufeff[{"id": "1", "x": [1, 2]}]', "x", [None, [1, 2], None]),
        ("a.json", json.dumps({2: {"success": True}}), "success", [False, False, True]),
    ],
)
def test_a_file_gives_its_values_with_their_types(logged, name, content, key, column):
    assert label(logged, name, content)["committed"]
    assert repr(logged.column(f"meta.{key}")) == repr(column)
    assert not label(logged, name, content)["committed"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "", "one must be 'id'"),
        ("a.csv", "id;x\n0;1,5\n", "formatted numbers"),
        ("a.csv", "id,x\n0,\n", "no values"),
        ("a.csv", "id,x\n0,1\n0.0,2\n", "id 0.0 twice"),
        ("a.csv", "id,x\n0,1\n9,2\n", "no episode with the id '9'"),
        ("a.csv", "id,x\n001,1\n", "plain whole number"),
        ("a.csv", "id,x\n1.5,1\n", "plain whole number"),
        ("a.csv", "id,x\n,1\n", "needs an 'id'"),
        ("a.csv", "id,x,x\n0,1,2\n", "'x' twice"),
        ("a.csv", ",id,x\n0,1,2\n", "index=False"),
        ("a.csv", "Unnamed: 0,id,x\n0,1,2\n", "index=False"),
        ("a.csv", "id,x\n\n0,1,5\n", "line 3 has 3"),
        ("a.csv", 'id,x\n0,"a\n1,b\n', "Check its quotes"),
        ("a.csv", "id,x\n0,0.5\n1,N/A\n", "'0.5' in line 2 and 'N/A' in line 3"),
        ("a.csv", "id,x\n0,true\n1,2\n", "mixes types"),
        ("a.csv", 'id,x\n0,"0,5"\n1,"1,234.5"\n', "formatted numbers, such as '0,5'"),
        ("a.csv", "id,x\n0,50%\n1,$3\n", "formatted numbers"),
        ("a.csv", "id,Success\n0,true\n", "only in case"),
        ("a.csv", "id,success\n0,yes\n", "such as False"),
        ("a.xlsx", b"PK", "end in .csv or .json"),
        ("a.json", '{"id": {"0": 1}, "x": {"0": 2}}', 'orient="records"'),
        ("a.json", '{"0": {"id": 1, "x": 2}}', 'orient="records"'),
        ("a.json", '{"id": 0, "x": 1}\n{"id": 1, "x": 1}', "not valid JSON"),
        ("a.json", '{"0": {"x": 1}, "0": {"x": 2}}', "'0' twice"),
        ("a.json", '[{"id": true, "x": 1}]', "plain whole number"),
        ("a.json", '[{"id": 0, "x": NaN}]', "finite number"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(logged, name, content, words):
    with pytest.raises(rollstore.RollstoreError, match=words):
        label(logged, name, content)
    assert logged.store.version == 1


def test_the_table_of_episodes_can_be_saved_filled_in_and_given_to_the_command(logged):
    def run(table):
        pyarrow.csv.write_csv(table, path)
        return CliRunner().invoke(app, ["label", str(logged.path), str(path)])

    path = logged.folder / "review.csv"
    assert (
        "Check the path" in CliRunner().invoke(app, ["label", str(logged.path), str(path)]).output
    )
    table = logged.store.episodes.append_column("stars", pa.array([5, None, 1]))
    refused = run(table)
    assert (refused.exit_code, "cannot change an episode's 'length'" in refused.output) == (1, True)
    kept = table.select(["id", "meta.success", "meta.by", "stars"])
    assert run(kept).output == "Committed version 2, which has these labels.\n"
    assert logged.store.episodes == table.rename_columns({"stars": "meta.stars"}).select(
        logged.store.episodes.column_names
    )
    assert logged.column("meta.stars") == [5, None, 1]
