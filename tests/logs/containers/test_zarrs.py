import json
import os
import pickle
import shutil

import numpy as np
import pytest
import zarr

import rollstore
from tests.logs.containers.test_pickles import Call
from tests.logs.containers.writers import WRITERS
from tests.support import episodes, flat, noise


def edit(path, change):
    metadata = json.loads(path.read_text())
    change(metadata)
    path.write_text(json.dumps(metadata))


@pytest.mark.parametrize(
    ("version", "file", "change"),
    [
        (2, ".zarray", lambda metadata: metadata.update(compressor={"id": "imagecodecs_jpegxl"})),
        (
            3,
            "zarr.json",
            lambda metadata: metadata["codecs"].append({"name": "imagecodecs_jpegxl"}),
        ),
    ],
)
def test_an_unknown_codec_is_named_with_its_array(work, version, file, change):
    WRITERS[f"zarr {version}"](work.logs / "log", flat(episodes(3)))
    edit(work.logs / "log/actions" / file, change)
    with pytest.raises(rollstore.IngestError, match=r"'actions' .* codec 'imagecodecs_jpegxl'"):
        work.ingest()
    assert "codec" not in str(work.ingest('fields.drop = ["actions"]')["warnings"])
    assert work.column("length") == [3]


def test_the_pickle_codec_is_never_run(work):
    WRITERS["zarr 2"](work.logs / "log", flat(episodes(3)) | {"extra": episodes(3)[0]["actions"]})
    edit(work.logs / "log/extra/.zarray", lambda m: m.update(compressor={"id": "pickle"}))
    (work.logs / "log/extra/0").write_bytes(
        pickle.dumps(Call(os.mkdir, (str(work.folder / "marker"),)))
    )
    assert "'extra' was not stored" in work.ingest()["warnings"][0]
    assert not (work.folder / "marker").exists()


def test_a_corrupt_chunk_is_refused_and_a_corrupt_side_file_only_warns(work):
    WRITERS["zarr 2"](work.logs / "log", flat(episodes(3)))
    (work.logs / "log/.zattrs").write_text("{")
    assert "side file '.zattrs'" in work.ingest()["warnings"][0]
    (work.logs / "log/actions/0").write_bytes(b"nonsense" * 9)
    with pytest.raises(rollstore.IngestError, match="'actions' is truncated or corrupt"):
        work.ingest()


def test_a_group_is_one_source_that_can_grow_however_it_is_named(work):
    WRITERS["zarr 3"](work.logs / "log", flat(episodes(3)))
    work.ingest()
    WRITERS["zarr 3"](work.logs / "log", flat(episodes(3, 9)))
    summary = rollstore.ingest(f"{work.logs}/**", work.path)
    assert summary["sources"] == [{"path": "log", "status": "ingested", "reason": None}]
    assert work.column("length") == [3, 9]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    ("version", "options", "lost", "rows"),
    [
        (2, {}, ["1.0"], "4:8"),
        (2, {}, ["0.1", "2.0", "3.1"], "0:4, 8:14"),
        (2, {"chunk_key_encoding": {"name": "v2", "separator": "/"}}, ["1/1"], "4:8"),
        (3, {}, ["c/1/1"], "4:8"),
        (3, {"shards": (8, 2)}, ["c/1/0"], "8:14"),
        (3, {"shards": (8, 2)}, [], None),
    ],
)
def test_a_missing_chunk_is_named(work, version, options, lost, rows, zipped):
    root = (work.folder if zipped else work.logs) / "log"
    group = zarr.open_group(root, mode="w", zarr_format=version)
    group.create_array("data/state", data=noise(14, 2), chunks=(4, 1), **options)
    group.create_array("data/action", data=noise(14, 2))
    group.create_array("meta/episode_ends", data=np.array([5, 14]))
    for name in lost:
        (root / "data/state" / name).unlink()
    if zipped:
        shutil.make_archive(work.logs / "log", "zip", root)
    work.summary = work.ingest()
    assert (f"'data/state' at rows {rows}. " in work.warnings) == bool(lost)
    assert work.warnings.count("Some chunks") == bool(lost)
    for recipe in ('checks.missing_chunks = "off"', 'fields.drop = ["state"]'):
        [report] = rollstore.inspect(work.logs, recipe=work.recipe(recipe))["sources"]
        assert "Some chunks" not in str(report["warnings"])
    refusing = work.recipe('checks.missing_chunks = "refuse"')
    [report] = rollstore.inspect(work.logs, recipe=refusing)["sources"]
    assert report["status"] == ("refused" if lost else "read")
