"""Imitations of RLDS shards that are odd or broken. `writers/test_rlds.py` has real shards."""

import json
import struct
import tracemalloc
import warnings
import zlib

import google_crc32c
import numpy as np
import pytest

import rollstore
from rollstore.logs.containers import recognise
from rollstore.recipe import Limits
from tests.logs.containers.test_fuzz import ROUNDS, mutations
from tests.logs.writers.test_rlds import DATASET
from tests.support import episodes, flat, noise

SHARD = "arm-train.tfrecord-00000-of-00001"


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number, data):
    return varint(number * 8 + 2) + varint(len(data)) + data


def feature(values):
    if isinstance(values, list):
        return field(1, b"".join(field(1, each) for each in values))
    if values.dtype.kind == "f":
        return field(2, field(1, values.astype("<f4").tobytes()))
    return field(3, field(1, b"".join(map(varint, values.ravel().tolist()))))


def framed(record):
    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % (1 << 32))

    return checked(struct.pack("<Q", len(record))) + checked(record)


def example(values):
    entries = (field(1, key.encode()) + field(2, feature(each)) for key, each in values.items())
    return framed(field(1, b"".join(field(1, entry) for entry in entries)))


def tensor(shape, dtype, encoding="none"):
    return {"type": "Tensor", "content": {"shape": shape, "dtype": dtype, "encoding": encoding}}


def steps(rows=5, seed=0, blank=True):
    last = np.arange(rows) == rows - 1
    real = ~last | (not blank)
    return {
        "observation": noise(rows, 3, seed=seed),
        "action": noise(rows, 2, seed=seed + 100) * real[:, None],
        "reward": np.float32(last & real),
        "is_first": np.arange(rows) == 0,
        "is_last": last,
        "is_terminal": last,
    }


def write(work, logs, name=SHARD, **described):
    arrays = {key: each for key, each in logs[0].items() if key not in described}
    step = {key: tensor(each.shape[1:], each.dtype.name) for key, each in arrays.items()}
    step = {key: each for key, each in (step | described).items() if each}
    inner = {"feature": {"type": "FeaturesDict", "content": step}}
    top = {"type": "FeaturesDict", "content": {"steps": {"type": "Dataset", "content": inner}}}
    work.save("features.json", json.dumps(top).encode())
    records = (example({f"steps/{key}": each for key, each in log.items()}) for log in logs)
    return work.save(name, b"".join(records))


def refusal(work, recipe=None):
    with pytest.raises(rollstore.IngestError) as caught:
        work.ingest(recipe)
    return str(caught.value)


def test_a_real_last_step_is_kept_until_the_recipe_says_otherwise(fresh):
    logs = [steps(5, 0), steps(4, 1, blank=False)]
    for side, lengths in [("auto", [5, 4]), ("none", [5, 4]), ("last", [4, 3])]:
        write(work := fresh(), logs)
        summary = work.ingest(f'read.dummy_row = "{side}"')
        assert ('read.dummy_row = "last"' in str(summary["warnings"])) == (side == "auto")
        assert work.column("length") == lengths
        assert work.column("return") == [0, side != "last"]
        assert work.column("ending") == ["terminated"] * 2


def test_a_last_step_without_the_mark_is_never_dropped(work):
    unmarked = steps(4, 1, blank=False) | dict.fromkeys(
        ["is_last", "is_terminal"], np.zeros(4, bool)
    )
    write(work, [unmarked, steps(5, 0)])
    work.ingest()
    assert work.column("length") == [4, 5]


def test_a_record_is_one_episode_whatever_flags_it_holds(work):
    write(work, [steps(6, blank=False) | {"is_terminal": np.arange(6) == 2}])
    work.ingest()
    assert work.column("length") == [6]


def test_an_episode_without_steps_is_quarantined(work):
    write(work, [steps(), steps(0), steps(3, 1)])
    assert [entry["check"] for entry in work.ingest()["quarantine"]] == ["steps"]
    assert work.column("length") == [4, 2]


def test_a_key_named_split_is_kept_too(work):
    write(work, [steps() | {"split": np.arange(5)}])
    work.ingest()
    assert work.column("meta.split") == ["train"]
    assert work.store.read(0)["logged_split"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("values", "described", "why"),
    [
        (np.arange(5), None, "features.json does not describe"),
        (np.arange(5), {"type": "Audio", "content": {}}, "of the kind 'audio'"),
        (noise(5), tensor([], "bfloat16"), "dtype bfloat16"),
        ([b"\xff"] * 5, tensor([], "string"), "not UTF-8"),
        ([b"GIF89a"] * 5, {**tensor([2, 2, 3], "uint8"), "type": "Image"}, "no JPEG or PNG"),
    ],
)
def test_what_cannot_be_read_is_named(work, values, described, why):
    write(work, [steps() | {"extra": values}], extra=described)
    [warning] = [each for each in work.ingest()["warnings"] if "extra' was not stored" in each]
    assert why in warning


@pytest.mark.parametrize(
    ("values", "described"),
    [
        (np.arange(5), tensor([2], "int64")),
        (np.arange(5), tensor([], "float32")),
        (np.arange(5) * 100, tensor([], "uint8")),
        ([bytes(3), bytes(5), *[bytes(4)] * 3], tensor([], "int32", "bytes")),
        ([zlib.compress(bytes(10**6))] * 5, tensor([], "int32", "zlib")),
    ],
)
def test_values_that_contradict_their_description_are_refused(work, values, described):
    write(work, [steps() | {"extra": values}], extra=described)
    assert "does not match the features.json beside it: 'steps/extra'" in refusal(work)


@pytest.mark.parametrize("size", [None, 10**6])
def test_compressed_values_count_against_the_limits(work, size):
    log = steps() | {"extra": [zlib.compress(bytes(10**6))] * 5}
    write(work, [log], extra=tensor([size], "uint8", "zlib"))
    assert "limits.decoded_bytes" in refusal(work, "limits.decoded_bytes = 2_000_000")


def test_a_lone_tfrecord_file_is_told_what_it_lacks(work):
    path = work.save("episodes.tfrecord", example({"reward": noise(3)}))
    with pytest.raises(rollstore.IngestError, match=r"TFRecord file.*copy that dataset's features"):
        rollstore.ingest(path, work.path)
    assert "copy that dataset's features.json" in refusal(work)


def test_other_tfrecord_files_do_not_spoil_a_run(work):
    work.save("log.npz", flat(episodes(3, 4)))
    record = example({"label": np.arange(1)})
    for name in ("events.out.tfevents.1.host", "eval.tfrecord", f"digits/{SHARD}"):
        work.save(name, record)
    top = {"type": "FeaturesDict", "content": {"label": tensor([], "int64")}}
    work.save("digits/features.json", json.dumps(top).encode())
    assert {source["status"] for source in work.ingest()["sources"]} == {"ingested", "ignored"}
    assert not work.ingest()["committed"]


def test_a_shard_is_not_held_in_memory(work):
    path = write(work, [steps() | {"observation": noise(5, 10_000)}] * 100)
    tracemalloc.start()
    with recognise(path).open(path, Limits(), pytest.fail) as tree:
        assert sum(episode["observation"][:].nbytes for episode in tree) == 20_000_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 8


@pytest.mark.parametrize("target", ["file", "record", "features"])
def test_fuzz_every_mutation_is_read_or_refused(work, target):
    """A mutated record gets new CRCs, or the parser behind them would never see it."""
    data = min(DATASET.glob("*-val.tfrecord-*")).read_bytes()
    features = json.dumps(json.loads((DATASET / "features.json").read_text())).encode()
    whole = {"file": data, "record": data[12:-4], "features": features}[target]
    work.save("whole/features.json", features)
    work.save("whole/a.tfrecord", data)
    for number, mutant in enumerate(mutations(whole, target)):
        shard = {"file": mutant, "record": framed(mutant), "features": data}[target]
        work.save(f"{number}/features.json", mutant if target == "features" else features)
        work.save(f"{number}/a.tfrecord", shard)
    with warnings.catch_warnings(action="ignore"):
        sources = rollstore.inspect(work.logs / "*/a.tfrecord")["sources"]
    reasons = [source["reason"] for source in sources if source["status"] == "refused"]
    assert len(reasons) > ROUNDS / 4
    assert [each for each in reasons if "a bug in rollstore" in each or "more memory" in each] == []
    if target == "file":
        read = [source["path"] for source in sources if source["status"] == "read"]
        assert {(work.logs / path).read_bytes() for path in read} == {data}
