"""Donkeycar tubs."""

import json

import numpy as np
import pytest
import simplejpeg

import rollstore
from tests.support import episodes

RECIPE = 'roles.observation = "cam/image_array"\nroles.action = ["user/angle", "user/throttle"]'


def lines(documents):
    return "".join(json.dumps(each) + "\n" for each in documents).encode()


def save_tub(work, deleted=(), folder="tub"):
    """Two sessions, of 7 and 3 records, in catalogs of 3."""
    records = [
        {
            "_index": i,
            "_session_id": "first" if i < 7 else "second",
            "cam/image_array": f"{i}_cam_image_array_.jpg",
            "user/angle": i + 0.5,
            "user/throttle": 0.25,
        }
        for i in range(10)
    ]
    for i, record in enumerate(records):
        picture = simplejpeg.encode_jpeg(np.full((16, 16, 3), 20 * i, np.uint8))
        work.save(f"{folder}/images/{record['cam/image_array']}", picture)
    paths = [f"catalog_{i}.catalog" for i in range(4)]
    for i, path in enumerate(paths):
        work.save(f"{folder}/{path}", lines(records[3 * i : 3 * i + 3]))
    index = {"paths": paths, "deleted_indexes": list(deleted)}
    work.save(f"{folder}/manifest.json", lines([list(records[0]), {}, index]))


def record_numbers(work):
    return [work.store.read(i)["action"][:, 0].astype(int).tolist() for i in work.column("id")]


@pytest.mark.parametrize("folder", ["tub", "."])
def test_catalogs_are_joined_and_sessions_are_episodes(work, folder):
    save_tub(work, folder=folder)
    work.ingest(RECIPE)
    assert record_numbers(work) == [[0, 1, 2, 3, 4, 5, 6], [7, 8, 9]]
    frames = np.asarray(work.store.read(work.column("id")[1])["observation"])
    assert frames.mean((1, 2, 3)) == pytest.approx([140, 160, 180], abs=2)


def test_deleted_records_are_left_out(work):
    save_tub(work, deleted=[2, 3])
    warnings = "".join(work.ingest(RECIPE)["warnings"])
    assert record_numbers(work) == [[0, 1], [4, 5, 6], [7, 8, 9]]
    assert "2 of its 10 records as deleted" in warnings


def test_no_episode_is_joined_across_a_lost_catalog(work):
    save_tub(work)
    (work.logs / "tub/catalog_1.catalog").unlink()
    assert "catalog_1.catalog" in "".join(work.ingest(RECIPE)["warnings"])
    assert record_numbers(work) == [[0, 1, 2], [6], [7, 8, 9]]


def test_a_tub_fails_no_run_that_has_other_logs(work):
    save_tub(work)
    with pytest.raises(rollstore.IngestError, match=r"user\.angle.*roles\.action"):
        work.ingest()
    work.save("log.pkl", episodes(3))
    assert [source["status"] for source in work.ingest()["sources"]] == ["ingested", "ignored"]


def test_the_manifest_applies_to_a_catalog_that_is_named_alone(work):
    save_tub(work, deleted=[1])
    recipe = work.recipe(RECIPE)
    summary = rollstore.ingest(work.logs / "tub/catalog_0.catalog", work.path, recipe=recipe)
    assert record_numbers(work) == [[0], [2]]
    assert "1 of its 3 records as deleted" in "".join(summary["warnings"])
