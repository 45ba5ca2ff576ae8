"""A model or unrelated data beside logs fails no run that did not ask for it."""

import shutil

import datasets
import joblib
import numpy as np
import pyarrow as pa
import pytest
import torch
from tensordict import TensorDict

import rollstore
from tests.support import ROOT, episodes, flat, flip_bit

RLDS = ROOT / "tests/logs/writers/files/tfds-4.9.10"


def prompts(folder):
    datasets.Dataset.from_dict({"text": ["go", "stop"]}).save_to_disk(folder / "prompts")
    return folder / "prompts"


def stream(folder):
    table = pa.table({"loss": [0.5, 0.25]})
    with pa.ipc.new_stream(folder / "losses.arrow", table.schema) as writer:
        writer.write_table(table)
    return folder / "losses.arrow"


def shard(folder):
    shutil.copy(RLDS / "features.json", folder)
    path = folder / "arm-val.tfrecord-00000-of-00002"
    shutil.copyfile(RLDS / path.name, path)
    flip_bit(path, 500)
    return path


def scaler(folder):
    joblib.dump({"mean": np.zeros(3)}, folder / "scaler.sav", compress=3)
    return folder / "scaler.sav"


def weights(folder):
    TensorDict({"action": {"weight": torch.zeros(4)}}).memmap(folder / "policy")
    (folder / "policy/action/weight.memmap").write_bytes(b"")
    return folder / "policy"


@pytest.mark.parametrize("write", [prompts, stream, shard, scaler, weights])
def test_it_is_refused_only_if_it_was_asked_for(work, write):
    log, stray = work.save("log.npz", flat(episodes(3, 5))), write(work.logs)
    summary = work.ingest()
    assert {each["status"] for each in summary["sources"]} == {"ingested", "ignored"}
    warning = f"{stray.name}: It looks like a log, and was not read."
    assert (warning in "".join(summary["warnings"])) == (write is not scaler)
    asked = rollstore.ingest([log, stray], work.folder / "other")["sources"]
    assert {each["status"] for each in asked} == {"ingested", "refused"}
