"""Mutated files give a correct read or a refusal that names its cause, and nothing else.

Set FUZZ_ROUNDS for a longer run. A pickle has no checksum, so one with a changed value is another
valid pickle. There, a read is correct if it gives the arrays that the real loader gives.
"""

import gzip
import io
import os
import pickle
import random
import re
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from pyarrow import feather

import rollstore
from rollstore.errors import SourceError
from rollstore.logs.containers.pickle.load import load_appended, load_pickle
from tests.logs.containers.writers import WRITERS, table
from tests.support import episodes, flat

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
PIECES = episodes(3, 5, 2)
LOG = flat(PIECES, twin=True)
STEPS = list(
    zip(
        *(
            LOG[k]
            for k in ("observations", "actions", "rewards", "next_observations", "terminated")
        ),
        strict=True,
    )
)


def _npy(path, log):
    with path.open("wb") as file:
        np.save(file, log)


def _frame(path, log):
    frame = pd.DataFrame({key: list(values) for key, values in log.items()})
    frame.assign(task="lift", arm=pd.Categorical(["left"] * len(frame))).to_pickle(path)


OURS = {
    **{
        name: WRITERS[name]
        for name in ("npz", "deflated npz", "torch", "legacy torch", "pickle of tensors")
    },
    **{
        f"pickle {n}": lambda path, _, n=n: path.write_bytes(pickle.dumps(PIECES, n))
        for n in (0, 2, 5)
    },
    "steps": lambda path, _: path.write_bytes(pickle.dumps(STEPS)),
    "gzip": lambda path, log: path.write_bytes(gzip.compress(pickle.dumps(log))),
    "npy": _npy,
    "joblib": lambda path, log: joblib.dump(log, path),
    "pandas": _frame,
    "feather": lambda path, log: feather.write_feather(table(log), path, chunksize=4),
}
CHECKSUMMED = ("npz", "deflated npz", "torch", "gzip")


def mutations(whole, seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        data = bytearray(whole)
        for _ in range(rng.choice([1, 1, 3])):
            at, size = rng.randrange(len(data)), rng.choice([1, 2, 4, 8])
            patch = [
                bytes([data[at] ^ 1 << rng.randrange(8)]),
                rng.randbytes(size),
                b"\xff" * size,
                b"",
            ]
            new = rng.choice(patch)
            data[at : at + (len(new) or size)] = new
        yield bytes(data[: rng.randrange(1, len(data))] if rng.random() < 0.1 else data)


@pytest.mark.parametrize("name", OURS)
def test_every_mutation_is_read_or_refused(work, name):
    path = work.logs / "log.pkl"
    OURS[name](path, LOG)
    work.ingest()
    for number, data in enumerate(mutations(path.read_bytes(), name)):
        work.save(f"mutant {number}.pkl", data)
    with warnings.catch_warnings(action="ignore"):
        summary = work.ingest()
    reasons = [source["reason"] for source in summary["sources"] if source["status"] == "refused"]
    assert len(reasons) > ROUNDS / 4
    assert [
        reason for reason in reasons if "a bug in rollstore" in reason or "more memory" in reason
    ] == []
    if name in CHECKSUMMED:  # Whatever was read is the original.
        assert (len(work.store), summary["quarantine"]) == (len(PIECES), [])
    assert rollstore.inspect(path)["sources"][0]["episodes"] == len(PIECES)


@pytest.mark.parametrize("protocol", [2, 5])
def test_changed_values_are_read_as_the_real_loader_reads_them(protocol):
    values = np.arange(40, dtype=np.uint8).reshape(10, 4) + 50
    whole, compared = pickle.dumps(values, protocol), 0
    start = whole.index(values.tobytes())
    for payload in mutations(values.tobytes(), protocol):  # Only the data, as this is unpickled.
        if len(payload) == values.size:
            data = whole[:start] + payload + whole[start + values.size :]
            try:
                ours = load_pickle(io.BytesIO(data), len(data))
            except SourceError:
                with pytest.raises(ValueError, match=r"decode|encode|size"):
                    pickle.loads(data)
            else:
                assert np.array_equal(ours, pickle.loads(data))
                compared += 1
    assert compared > ROUNDS / 10


@pytest.mark.parametrize("protocol", [4, 5])
def test_both_unpicklers_make_the_same_of_a_mutation(protocol, monkeypatch):
    def outcome(data):
        try:
            return repr(load_appended(io.BufferedReader(io.BytesIO(data)), len(data)))
        except SourceError as error:
            return str(error)

    def outcomes():
        found = map(outcome, mutations(pickle.dumps(STEPS, protocol), protocol))
        return [re.sub("0x[0-9a-f]+", "an address", each) for each in found]

    with warnings.catch_warnings(action="ignore"):
        chosen = outcomes()
        monkeypatch.setattr("rollstore.logs.containers.pickle.load.is_all_frames", lambda _: False)
        assert chosen == outcomes()
