"""Public logs, which live outside the repository, against their known answers."""

import json

import pytest

import rollstore
from rollstore.storage.verify import verify_store
from tests.support import ROOT

LOGS = ROOT.parent / "shared" / "logs"
READ = ["sb2-gail-cartpole", "imitation-npz", "imitation-pkl", "cs285-2023", "dapg-door"]

pytestmark = pytest.mark.skipif(not LOGS.is_dir(), reason="the public logs are not present")


@pytest.mark.parametrize("name", READ)
def test_read_with_no_configuration(work, name):
    expected = json.loads((LOGS / "expected.json").read_text())[name]
    work.logs = LOGS / name
    rows = work.ingest()["rows"]
    assert work.column("length") == expected["episode_lengths"]
    assert sum(work.column("return")) == pytest.approx(expected["reward_sum"], rel=1e-5)
    assert rows["kept"] == rows["read"]
    assert verify_store(work.path)["problems"] == []


@pytest.mark.parametrize(
    ("name", "cause"), [("lfs-pointer", "git lfs pull"), ("cs285-policy-weights", "model weights")]
)
def test_refused_by_cause(tmp_path, name, cause):
    with pytest.raises(rollstore.IngestError, match=cause):
        rollstore.ingest(LOGS / name, tmp_path)


def test_every_other_log_is_refused_and_not_misread(tmp_path):
    for name in json.loads((LOGS / "expected.json").read_text()).keys() - READ:
        with pytest.raises(rollstore.IngestError):
            rollstore.ingest(LOGS / name, tmp_path / name)
