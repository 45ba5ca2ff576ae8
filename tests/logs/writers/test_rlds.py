"""The dataset that `make_rlds.py` has TensorFlow Datasets write."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import rollstore
from rollstore.logs.containers import recognise
from rollstore.recipe import Limits
from tests.logs.writers.make_files import FILES
from tests.logs.writers.make_rlds import LENGTHS, episode

[DATASET] = FILES.glob("tfds-*")
WRITTEN = [(split, n) for split, lengths in LENGTHS.items() for n in range(len(lengths))]


def copy_dataset(work):
    shutil.copytree(DATASET, work.logs, dirs_exist_ok=True)
    return sorted(work.logs.glob("*.tfrecord-*"))


def assert_as_written(work):
    assert work.column("meta.split") == [split for split, _ in WRITTEN]
    for number, (split, n) in zip(work.column("id"), WRITTEN, strict=True):
        (steps, meta), stored = episode(split, n), work.store.read(number)
        for key in ("observation.front", "jpeg_string"):
            steps[key] = [np.asarray(Image.open(io.BytesIO(file))) for file in steps[key]]
        for key in [key for key in steps if not key.startswith(("is_", "uneven"))]:
            written, found = np.asarray(steps[key]), np.asarray(stored[key])
            if written.dtype.kind == "U":
                assert found.tolist() == written[:-1].tolist()
            else:
                assert (found.dtype, found.shape) == (written.dtype, written[:-1].shape), key
                assert np.array_equal(found, written[:-1]), key
        final = work.store.read(number, ["next_observation.state"])["next_observation.state"][-1]
        assert np.array_equal(final, steps["observation.state"][-1])
        for key, value in meta.items():
            assert np.array_equal(work.column(f"meta.episode_metadata.{key}")[number], value)


def test_every_kind_of_feature_is_read_as_it_was_written(work):
    copy_dataset(work)
    summary = work.ingest()
    assert_as_written(work)
    assert (summary["quarantine"], summary["rows"]["padding"]) == ([], len(WRITTEN))
    assert work.column("ending") == ["truncated" if n == 1 else "terminated" for _, n in WRITTEN]
    left_out = [each for each in summary["warnings"] if "not stored" in each]
    assert len(left_out) == 2
    assert all("'uneven" in each and "different shapes" in each for each in left_out)
    assert "dummy_row" not in str(summary["warnings"])
    assert not work.ingest()["committed"]


def test_pictures_keep_their_bytes(work):
    shard = copy_dataset(work)[0]
    with recognise(shard).open(shard, Limits(), pytest.fail) as tree:
        files = [frame.clip.load() for frame in tree[0]["observation.front"][:]]
    assert files == episode("train", 0)[0]["observation.front"]


def legacy(node):
    """A feature in the form that TFDS wrote until it described them in protobuf."""
    [(kind, content)] = [item for item in node.items() if isinstance(item[1], dict)]
    if kind == "featuresDict":
        content = {name: legacy(inner) for name, inner in content["features"].items()}
    elif kind == "sequence":
        content = {"feature": legacy(content["feature"]), "length": None}
    elif "shape" in content:
        sizes = content["shape"].get("dimensions", [])
        content = {**content, "shape": [None if size == "-1" else int(size) for size in sizes]}
    return {"type": node["pythonClassName"], "content": content}


@pytest.mark.parametrize("form", ["legacy", "wrapped", "mixed"])
def test_older_forms_of_features_json(work, form):
    copy_dataset(work)
    top = json.loads((work.logs / "features.json").read_text())
    if form == "legacy":
        top = legacy(top)
    elif form == "wrapped":
        name = top["pythonClassName"]
        top = {"type": name, "content": top["featuresDict"], "proto_cls": "FeaturesDict"}
    else:
        old = legacy((features := top["featuresDict"]["features"])["steps"])
        content = {"json": json.dumps(old["content"])}
        features["steps"] = {"pythonClassName": old["type"], "jsonFeature": content}
    work.save("features.json", json.dumps(top).encode())
    work.ingest()
    assert_as_written(work)


@pytest.mark.parametrize("lost", [[0], [1, 2], [3]])
@pytest.mark.parametrize("level", ["warn", "off"])
def test_missing_shards_are_named_once(work, lost, level):
    shards = copy_dataset(work)
    for number in lost:
        shards[number].unlink()
    summary = work.ingest(f'checks.missing_episodes = "{level}"')
    warnings = [each for each in summary["warnings"] if "lacks" in each]
    assert len(warnings) == (level == "warn")
    for warning in warnings:
        assert f"with {len(WRITTEN) - len(work.store)} of the episodes" in warning
        assert all(f"'{shards[number].name}'" in warning for number in lost)


def test_names_alone_give_splits_and_missing_shards(work):
    shards = copy_dataset(work)
    shards[1].unlink()
    (work.logs / "dataset_info.json").unlink()
    warnings = "\n".join(work.ingest()["warnings"])
    assert f"lacks 1 of its 2 shards here: '{shards[1].name}'" in warnings
    assert set(work.column("meta.split")) == {"train", "val"}


def test_a_shard_that_ends_between_records(work):
    shard = copy_dataset(work)[0]
    data = shard.read_bytes()
    shard.write_bytes(data[: 16 + int.from_bytes(data[:8], "little")])
    assert "counts 2 episodes, and its data has 1" in str(work.ingest()["warnings"])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"\xff" + data[1:][::-1], "the length of record 0 fails its CRC"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "record 1 fails its CRC"),
        (lambda data: data[:-1], "it ends within record 1"),
        (lambda data: b"", "It is empty, and its dataset_info.json counts 2 episodes"),
    ],
)
def test_a_broken_shard_costs_no_other_and_can_be_mended(work, damage, cause):
    shard = copy_dataset(work)[0]
    whole = shard.read_bytes()
    work.save(shard.name, damage(whole))
    [refused] = [each for each in work.ingest()["sources"] if each["status"] == "refused"]
    assert cause in refused["reason"]
    assert len(work.store) == len(WRITTEN) - 2
    work.save(shard.name, whole)
    assert work.ingest()["episodes"]["added"] == 2


@pytest.mark.parametrize("features", [None, b"{", b'{"pythonClassName": 3}'])
def test_copying_features_json_is_remedy_enough(work, features):
    copy_dataset(work)
    (work.logs / "features.json").unlink()
    if features:
        work.save("features.json", features)
    with pytest.raises(rollstore.IngestError, match=r"TFRecord file.*features\.json.*[Cc]opy"):
        rollstore.ingest(work.logs / "*.tfrecord-*", work.path)
    shutil.copy(DATASET / "features.json", work.logs)
    work.ingest()
    assert_as_written(work)


def test_the_splits_are_kept_by_the_setting_that_a_warning_names(work):
    copy_dataset(work)
    assert 'split.fixed = "own"' in "".join(work.ingest()["warnings"])
    work.ingest('split.fixed = "own"')
    assert work.column("split") == [split for split, _ in WRITTEN]
