"""Files from joblib, whose arrays lie between the opcodes of a pickle."""

import joblib
import numpy as np
import pytest

import rollstore
from tests.logs.containers.trees import tree_of
from tests.support import episodes, flat

LOG = flat(episodes(3, 5, 2), twin=True)


@pytest.mark.parametrize("codec", [0, "zlib", "gzip", "bz2", "lzma", "xz", "lz4"])
def test_each_codec_is_read_and_refused_when_cut_short(work, codec):
    joblib.dump(LOG, path := work.logs / "log.joblib", compress=codec)
    work.ingest()
    assert work.column("length") == [3, 5, 2]
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(rollstore.IngestError, match=r"truncated|in full"):
        rollstore.ingest(path, work.folder / "other")


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_of_every_kind_come_back(tmp_path, protocol):
    arrays = {
        "fortran": np.asfortranarray(np.arange(24.0).reshape(2, 3, 4)),
        "large": np.arange(400_000, dtype=">i4"),
        "objects": np.array(["a", None, 3], object),
        "empty": np.zeros((0, 3)),
        "scalar": np.array(True),
        "text": np.array(["ab", "cdé"]),
        "records": np.ones(3, [("a", "f4"), ("b", "i2", 2)]),
    }
    dates = np.arange(3).astype("M8[s]")
    joblib.dump({"dates": dates, **arrays}, tmp_path / "log", protocol=protocol)
    tree = tree_of(tmp_path / "log")
    for key, array in arrays.items():
        np.testing.assert_array_equal(tree[key], array, strict=True)


def test_text_that_begins_as_zlib_does_is_ignored(work):
    work.save("notes.txt", b"x^2 + y^2\n")
    work.read(LOG)
    assert [each["status"] for each in work.summary["sources"]].count("refused") == 0


def test_compressed_size_is_limited(work):
    joblib.dump({"obs": np.zeros((1000, 1000))}, work.logs / "log.z")
    with pytest.raises(rollstore.IngestError, match=r"limits\.decoded_bytes"):
        work.ingest("limits.decoded_bytes = 100000")


def test_a_model_beside_the_logs_fails_no_run(work):
    joblib.dump({"coef_": np.ones(3)}, work.logs / "model.joblib", compress=3)
    work.read(LOG)
    assert [each["status"] for each in work.summary["sources"]] == ["ingested", "ignored"]
    assert "model.joblib" not in work.warnings
