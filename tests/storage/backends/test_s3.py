"""Stores and sources in S3."""

import os
import socket

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

import rollstore
from rollstore import upkeep
from rollstore.errors import TransientError
from rollstore.loaders import SegmentLoader
from rollstore.upkeep import verify
from tests.cameras import films, test_sidecars
from tests.loaders.reference import PLACEMENTS, assert_same
from tests.logs.containers import test_donkeycar, test_npy_folders, test_tensordicts
from tests.logs.containers.test_minari import write_minari
from tests.logs.containers.writers import table
from tests.logs.writers import test_dreamer, test_rlds
from tests.support import episodes, flat
from tests.test_durability import assert_each_episode_once, race, save_overlapping


def test_sources_and_a_store_in_s3_give_what_local_ones_do(work, bucket):
    work.save("é 1.pkl", episodes(2, 3))
    work.save("deep/er/2.npz", flat(episodes(4, first=2)))
    work.save("README", b"words")
    work.save(".draft.pkl", episodes(9))
    group = zarr.open_group(work.logs / "3.zarr")
    for name, values in flat(episodes(3, first=3)).items():
        group[name] = values
    (work.logs / "shards").mkdir()
    for number in (4, 5):
        columns = {
            k: list(v) if v.ndim > 1 else v for k, v in flat(episodes(2, first=number)).items()
        }
        pq.write_table(pa.table(columns), work.logs / "shards" / f"{number}.parquet")
    bucket.upload(work.logs)

    assert rollstore.ingest(f"{bucket.url}/logs/", bucket.store) == work.ingest()
    store = rollstore.open(bucket.store)
    assert (len(store), store.episodes) == (6, work.store.episodes)
    assert verify(bucket.store)["problems"] == []
    for placement in PLACEMENTS:
        assert_same(
            next(SegmentLoader(store, 2, 8, placement=placement)),
            next(SegmentLoader(work.store, 2, 8)),
        )
    assert not rollstore.ingest(bucket.url, bucket.store)["committed"]
    for pattern, paths in {
        "**/*.npz": ["deep/er/2.npz"],
        "3.zarr": ["3.zarr"],
        "é 1.pkl": ["é 1.pkl"],
    }.items():
        reports = rollstore.inspect(f"{bucket.url}/logs/{pattern}")["sources"]
        assert [(each["path"], each["status"]) for each in reports] == [(p, "read") for p in paths]


def test_folders_that_are_one_source_are_found_as_on_a_disk(work, bucket):
    write_minari(work, "arrow")
    datasets.Dataset(table(flat(episodes(3)))).save_to_disk(work.logs / "set", num_shards=2)
    test_npy_folders.save(work.logs / "fields", flat(episodes(4)))
    test_tensordicts.steps(0, 10).memmap(work.logs / "maps")
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(30))
    buffer.extend(test_tensordicts.steps(0, 20))
    buffer.dumps(work.logs / "buffer")
    bucket.upload(work.logs)

    def rows(place):
        return {each["path"]: each["rows"]["read"] for each in rollstore.inspect(place)["sources"]}

    found = rows(f"{bucket.url}/logs")
    assert found == rows(work.logs)
    assert all(found[name] for name in ("data/0", "set", "fields", "maps", "buffer"))


def test_changes_within_a_second_a_mirror_and_upkeep(work, bucket):
    def sync(**options):
        bucket.upload(work.logs)
        return rollstore.ingest(f"{bucket.url}/logs", bucket.store, **options)["episodes"]

    work.save("keep.pkl", episodes(2))
    for number in (1, 2):
        work.save("log.pkl", episodes(2, first=number))
        assert sync()["added"] == 3 - number
    (work.logs / "log.pkl").unlink()
    upkeep.tag(bucket.store, "all")
    bucket.client.delete_object(Bucket=bucket.name, Key="logs/log.pkl")
    assert sync(mirror=True)["removed"] == 2
    upkeep.rollback(bucket.store, "all")
    upkeep.untag(bucket.store, "all")
    assert upkeep.compact(bucket.store)["parts_after"] == 1
    assert upkeep.gc(bucket.store, grace=0)["expired"] == [1, 2, 3, 4]
    assert len({key.split("/")[2] for key in bucket.keys("a store/parts/")}) == 1
    assert (len(rollstore.open(bucket.store)), verify(bucket.store)["problems"]) == (3, [])


def test_a_store_in_s3_is_merged_when_it_is_named(work, bucket, fresh):
    (other := fresh()).save("log.pkl", episodes(2, 3))
    rollstore.ingest(other.logs, bucket.store)
    assert rollstore.ingest(f"{bucket.store}/", work.path)["episodes"]["added"] == 2
    assert not rollstore.ingest(bucket.store, work.path, mirror=True)["committed"]
    upkeep.label(bucket.store, {1: {"good": True}})
    rollstore.ingest(bucket.store, work.path)
    assert work.column("meta.good") == [None, True]
    rollstore.ingest([bucket.store, work.path], f"{bucket.url}/both")
    assert rollstore.open(f"{bucket.url}/both").episodes["meta.good"].to_pylist() == [None, True]
    assert {each["status"] for each in rollstore.inspect(bucket.url)["sources"]} == {"ignored"}
    with pytest.raises(rollstore.RollstoreError, match="both a source and the store"):
        rollstore.ingest(f"{bucket.store}/", bucket.store)


@pytest.mark.filterwarnings("ignore")
def test_minari_s_metadata_is_fetched_with_its_episodes(work, bucket):
    write_minari(work, "parquet")
    bucket.upload(work.logs)
    summary = rollstore.ingest(f"{bucket.url}/logs", work.path)
    assert work.store.fields["observation.grid"].shape == (2, 3)
    assert "metadata.json" not in str(summary["warnings"])


def test_an_rlds_shard_is_fetched_with_its_metadata(work, bucket):
    lost = test_rlds.copy_dataset(work)[1]
    lost.unlink()
    bucket.upload(work.logs)
    summary = rollstore.ingest(f"{bucket.url}/logs", work.path)
    [warning] = [each for each in summary["warnings"] if "lacks" in each]
    assert lost.name in warning
    assert work.column("meta.split") == ["train", "train", "val", "val"]


def test_dreamer_s_chunks_are_one_source(work, bucket):
    test_dreamer.save(work, test_dreamer.stream(8, 13), 5)
    bucket.upload(work.logs)
    summary = rollstore.ingest(f"{bucket.url}/logs", work.path)
    assert [source["path"] for source in summary["sources"]] == ["replay"]
    assert work.column("length") == [8, 13]


def test_a_tub_is_one_source(work, bucket):
    test_donkeycar.save_tub(work, deleted=[2, 3])
    bucket.upload(work.logs)
    recipe = work.recipe('roles.observation = false\nroles.action = ["user/angle"]')
    rollstore.ingest(f"{bucket.url}/logs", work.path, recipe=recipe)
    assert test_donkeycar.record_numbers(work) == [[0, 1], [4, 5, 6], [7, 8, 9]]


def test_sidecars_are_fetched_with_their_log(work, bucket):
    for n, (log, camera) in enumerate([("ep_0", "ep_0_top.mp4"), ("ep_1/log", "ep_1/top/{}.jpg")]):
        work.save(f"{log}.npz", test_sidecars.steps(films.shown_in(n, 5)))
        test_sidecars.put_camera(work.logs / camera, films.shown_in(n, 5))
    bucket.upload(work.logs)
    assert len(rollstore.ingest(f"{bucket.url}/logs", work.path)["sources"]) == 2
    films.assert_aligned(work.store, [5, 5], "camera.top")
    assert not rollstore.ingest(f"{bucket.url}/logs/ep_0.npz", work.path)["committed"]
    test_sidecars.put_camera(work.logs / "ep_0_top.mp4", range(4))
    bucket.upload(work.logs)
    assert len(rollstore.ingest(f"{bucket.url}/logs", work.path)["quarantine"]) == 1


def test_racing_writers(work, bucket):
    save_overlapping(work)
    assert race(work.logs, bucket.store) == [0] * 8
    assert_each_episode_once(bucket.store)


def test_a_commit_whose_reply_is_lost_counts_once(relay, bucket):
    with rollstore.writer(bucket.store) as writer:
        writer.add({"action": [1, 2]})
        relay.fault = "lose a commit's reply"
    store = rollstore.open(bucket.store)
    assert (relay.fault, store.version, len(store)) == (None, 1, 1)


@pytest.mark.skipif("TEST_S3_PORT" in os.environ, reason="the change would break the signature")
def test_a_server_without_conditional_put_is_refused(work, relay, bucket):
    work.save("a.pkl", episodes(2))
    relay.fault = "ignore the condition"
    with pytest.raises(rollstore.RollstoreError, match="no conditional put"):
        rollstore.ingest(work.logs, bucket.store)
    assert bucket.keys("") == []


def test_a_missing_or_short_object_is_named(bucket):
    with rollstore.writer(bucket.store) as writer:
        writer.add({"action": np.arange(9), "reward": np.ones(9)})
    action, reward = (k for k in bucket.keys("") if k.endswith(("action/c.0", "reward/c.0")))
    bucket.client.delete_object(Bucket=bucket.name, Key=action)
    bucket.client.put_object(Bucket=bucket.name, Key=reward, Body=b"x")
    for field, words in {"action": "is missing", "reward": "has 1 bytes"}.items():
        with pytest.raises(rollstore.DamagedStoreError, match=words):
            rollstore.open(bucket.store).read(0, [field])


def test_wrong_addresses_are_explained(work, bucket, monkeypatch):
    refusals = {
        "There is no store": lambda: rollstore.open(bucket.store),
        "NoSuchBucket": lambda: rollstore.open(f"{bucket.url}-typo/store"),
        "There is nothing at": lambda: rollstore.ingest(f"{bucket.url}/logs", work.path),
        "lost a slash": lambda: rollstore.open(type(work.path)(bucket.store)),
    }
    for words, call in refusals.items():
        with pytest.raises(rollstore.RollstoreError, match=words):
            call()
    with socket.socket() as closed:  # Bound and not listening, so that nothing else has the port.
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        with pytest.raises(TransientError, match="AWS_ENDPOINT_URL"):
            rollstore.open(bucket.store)


def test_cameras_go_from_a_bucket_to_a_store_in_it(bucket, work, cache):
    for episode, length in {1: 33, 2: 7}.items():
        films.lerobot_2(work.logs / str(episode), {episode: length})
        bucket.upload(work.logs / str(episode), f"logs/{episode}")
        assert rollstore.ingest(f"{bucket.url}/logs", bucket.store)["quarantine"] == []
    assert upkeep.compact(bucket.store)["parts_after"] == 1
    assert verify(bucket.store)["problems"] == []
    films.assert_aligned(store := rollstore.open(bucket.store), [33, 7])
    for where in ("mmap", "compressed"):
        batch = next(SegmentLoader(store, 2, 8, placement=where, prefetch=0))
        assert films.numbers(batch[films.CAMERA]) == batch["action"][..., 0].tolist()
