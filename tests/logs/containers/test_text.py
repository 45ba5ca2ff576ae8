"""JSON and CSV, as programs write them and as people save them."""

import base64
import bz2
import gzip
import io
import json
import lzma
import pickle
import zipfile

import lz4.frame
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rollstore.errors import SourceError
from rollstore.logs.containers import recognise
from rollstore.logs.layouts.helpers.columns import by_key, flatten
from rollstore.recipe import Limits
from tests.logs.containers.test_fuzz import mutations

COLUMNS = {
    "obs": [[0.5, 1.25], [0.75, -2.0], [1.5, 3.0], [2.5, 4.0]],
    "action": [1, 0, 1, 2],
    "reward": [1.5, 0.25, -1.0, 2.0],
    "done": [False, True, False, True],
    "note": ["café", "b, c", "d", "e"],
}
FRAME = pd.DataFrame(COLUMNS)
CSV = FRAME.to_csv(index=False)
LINES = FRAME.to_json(orient="records", lines=True)


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("log.csv", data)
    return buffer.getvalue()


def printed(show):
    return FRAME.assign(obs=[show(np.array(row, "f4")) for row in FRAME.obs]).to_csv(index=False)


SAME = {
    "csv": CSV,
    "tsv": FRAME.to_csv(sep="\t", index=False),
    "decimal commas": FRAME.to_csv(sep=";", decimal=",", index=False),
    "index": FRAME.to_csv(),
    "bom and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "utf-16": CSV.encode("utf-16"),
    "windows-1252": CSV.encode("cp1252"),
    "title and blank rows": "Run 7,,,,\n\n" + CSV.replace("\n", "\n,,,,\n"),
    "numpy str": printed(str),
    "numpy repr": printed(repr),
    "tuple of scalars": printed(lambda row: str(tuple(row))),
    "unquoted arrays": printed(lambda row: row.tolist()).replace('"[', "[").replace(']"', "]"),
    "no brackets": printed(lambda row: ";".join(map(str, row))),
    "with the info of reset": CSV.replace("[0.5, 1.25]", "(array([0.5, 1.25]), {})"),
    "header again": FRAME[:2].to_csv(index=False) + FRAME[2:].to_csv(index=False),
    "arrays as strings": FRAME.assign(obs=FRAME.obs.map(json.dumps)).to_json(orient="records"),
    "default=str": json.dumps(
        COLUMNS | {key: list(np.float32(COLUMNS[key])) for key in ("obs", "reward")}, default=str
    ),
    "yes and no": CSV.replace("True", "yes").replace("False", "no"),
    "gzip": gzip.compress(CSV.encode()),
    "bz2": bz2.compress(LINES.encode()),
    "xz": lzma.compress(CSV.encode()),
    "zstd": pa.compress(LINES.encode(), "zstd", asbytes=True),
    "zip": zipped(CSV),
    "json": json.dumps(COLUMNS, indent=1),
    "json in utf-16": json.dumps(COLUMNS).encode("utf-16"),
    "json lines": LINES,
    **{each: FRAME.to_json(orient=each) for each in ("records", "columns", "split")},
}


def save(work, data, name="log"):
    return work.save(name, data.encode() if isinstance(data, str) else data)


def columns(path, limits=None):
    with recognise(path).open(path, limits or Limits(), print) as tree:
        log = flatten(by_key(tree) if isinstance(tree, list) else tree)
    return {key: np.asarray(value).tolist() for key, value in log.items()}


@pytest.mark.parametrize("name", SAME)
def test_every_form_gives_the_same_columns(work, name):
    assert columns(save(work, SAME[name])) == COLUMNS


@pytest.mark.parametrize(
    "text",
    ['obs,action\n1,"[1, 2]"\n,\t\n2,\n', '{"obs":1,"action":[1,2]}\n{"obs":2,"action":null}'],
)
def test_blanks_are_nan(work, text):
    np.testing.assert_equal(columns(save(work, text))["action"], [[1, 2], [np.nan, np.nan]])


def test_spaces_may_lie_between_numbers(work):
    np.savetxt(path := work.logs / "log.txt", [[0.5, 1], [-1.5, 0]], header="obs action")
    assert columns(path) == {"obs": [0.5, -1.5], "action": [1, 0]}


def test_utf_8_is_never_taken_for_another_encoding(work):
    found = columns(save(work, "obs,note\n" + "0.5,\u22120.314\n" * 40))
    assert found["note"][0] == "\u22120.314"


def test_thousands_are_no_array(work):
    found = columns(save(work, 'obs,cost\n1,"1,234,567"\n2,"2,000,000"\n'))
    assert found["cost"] == ["1,234,567", "2,000,000"]


def test_cells_may_hold_matrices_and_dicts(work):
    frame = pd.DataFrame({"obs": [np.eye(2)] * 2, "info": [{"ok": True}, {"ok": False}]})
    found = columns(save(work, frame.to_csv(index=False)))
    assert found == {"obs": [np.eye(2).tolist()] * 2, "info.ok": [True, False]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("obs;action\n1,234;1\n2,500;0\n", "Line 2 .* decimals or for thousands"),
        ("obs;action\n1,5;1.000\n2,5;0\n", "'1.000' in the column 'action'"),
        ("obs,action\n1,1\n2,1\nTotal,2\n", "Line 4 .* 'Total'"),
        ("obs,action,reward\n1,1,1\n2,1\n", "line 3 has 2"),
        ("obs,obs\n1,2\n", "'obs' twice"),
        ("obs,action\n[1 ... 2],1\n", "left out in printing"),
        ('obs,action\n"1,2\n', "Check its quotes"),
        ("obs,action\n", "no rows"),
        ('// Run 7\n{"obs": 1, "action": 2}\n', "not valid JSON in line 1"),
        ("a.jpg,0.5,1\nb.jpg,1.5,0\n", "no header"),
        ("{'obs': 1}\n{'obs': 2}", "json.dumps"),
        ('{"obs": 1}\n{"obs": ', "not valid JSON in line 2"),
        ('{"obs": 1, "obs": 2}', "'obs' twice"),
        pytest.param("[" * 5000 + "]" * 5000, "nested too deeply", id="deep"),
    ],
)
def test_a_refusal_names_the_cause(work, text, words):
    with pytest.raises(SourceError, match=words):
        columns(save(work, text))


def pack(values):
    return base64.b64encode(lz4.frame.compress(pickle.dumps(values))).decode()


def batch(episode, start, stop, done):
    steps = np.arange(start, stop, dtype="f4")[:, None] + [[100 * episode, 0.5]]
    return {
        "type": "SampleBatch",
        "obs": pack(steps.astype("f4")),
        "new_obs": pack((steps + 1).astype("f4")),
        "actions": list(range(start, stop)),
        "rewards": [1.0] * len(steps),
        "dones": [False] * (len(steps) - 1) + [done],
        "eps_id": [episode] * len(steps),
    }


BATCHES = [batch(9, 0, 3, False), batch(4, 0, 2, True), batch(9, 3, 5, True)]
RLLIB = "\n".join(map(json.dumps, BATCHES))


@pytest.mark.parametrize("wrapped", [False, True])
def test_rllib_episodes_run_on_in_later_batches(work, wrapped):
    lines = [{"type": "MultiAgentBatch", "policy_batches": {"main": each}} for each in BATCHES]
    text = "\n".join(map(json.dumps, lines)) if wrapped else RLLIB
    first, second = work.read(text.encode(), name="output.json")
    assert (first["action"].tolist(), second["action"].tolist()) == ([0, 1, 2, 3, 4], [0, 1])
    assert first["observation"].dtype == np.float32
    assert first["observation"][:, 0].tolist() == [900, 901, 902, 903, 904]


def test_a_packed_column_runs_no_code(work):
    class Touch:
        def __reduce__(self):
            return open, (str(work.folder / "touched"), "w")

    found = columns(save(work, json.dumps(BATCHES[1] | {"infos": pack([Touch(), Touch()])})))
    assert found["actions"] == [0, 1]
    assert not (work.folder / "touched").exists()


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(b"obs,action\n" + b"1,1\n" * 10**5),
        json.dumps(batch(1, 0, 2, True) | {"obs": pack(np.zeros((2, 10**5)))}),
    ],
    ids=["gzip", "packed"],
)
def test_the_decoded_size_is_limited(work, data):
    with pytest.raises(SourceError, match=r"limits\.decoded_bytes"):
        columns(save(work, data), Limits(decoded_bytes=10**5))


@pytest.mark.parametrize("name", ["numpy repr", "decimal commas", "json lines", "split", "zip", ""])
def test_every_mutation_is_read_or_refused(work, name):
    whole = save(work, SAME.get(name, RLLIB), "log.csv").read_bytes()
    work.ingest()
    for number, data in enumerate(mutations(whole, name)):
        work.save(f"mutant {number}.pkl", data)
    reasons = [source["reason"] for source in work.ingest()["sources"] if source["reason"]]
    assert len(reasons) > 10
    assert [reason for reason in reasons if "a bug in rollstore" in reason] == []
