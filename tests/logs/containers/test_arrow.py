"""Arrow IPC files and streams, and Hugging Face datasets."""

import datasets
import numpy as np
import pyarrow as pa
import pytest

import rollstore
from tests.logs.containers.writers import table
from tests.support import episodes, flat

LOG = flat(episodes(3, 5, 2))


def write(path, log=LOG, new=pa.ipc.new_stream, codec=None):
    rows = table(log)
    with new(path, rows.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
        writer.write_table(rows, max_chunksize=4)
    return path


def actions(work):
    return np.concatenate([work.store.read(each)["action"] for each in work.column("id")])


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
def test_files_and_streams_are_read(work, new, codec):
    write(work.logs / "log", LOG, new, codec)
    work.ingest()
    assert work.column("length") == [3, 5, 2]
    assert np.array_equal(actions(work), LOG["actions"])


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_the_size_is_checked_before_decompressing(work, new, monkeypatch):
    write(work.logs / "log", {"obs": np.zeros((8, 100_000))}, new, "zstd")
    monkeypatch.setattr("rollstore.logs.containers.arrow.table_columns", None)
    with pytest.raises(rollstore.IngestError, match=r"limits\.decoded_bytes"):
        work.ingest("limits.decoded_bytes = 6000000")


def test_no_part_of_a_stream_goes_missing_silently(work):
    whole = write(work.logs / "log.arrow").read_bytes()
    for data, message in [(whole * 2, "More data follows"), (whole[:-40], "Arrow .* truncated")]:
        work.save("log.arrow", data)
        with pytest.raises(rollstore.IngestError, match=message):
            work.ingest()
    work.save("log.arrow", whole[:-8])
    assert "has no end" in str(work.ingest())


def test_the_shards_of_a_dataset_are_one_table_without_its_caches(work):
    datasets.Dataset(table(LOG)).save_to_disk(folder := work.logs / "set", num_shards=4)
    datasets.load_from_disk(folder).map(lambda row: {"rewards": row["rewards"] + 1})
    assert list(folder.glob("cache-*.arrow"))
    work.save("set/other.npz", LOG)
    assert "'other.npz' in it was not read" in " ".join(work.ingest()["warnings"])
    assert work.column("length") == [3, 5, 2]
    assert np.array_equal(actions(work), LOG["actions"])
    (folder / "data-00001-of-00004.arrow").unlink()
    with pytest.raises(rollstore.IngestError, match="without its file 'data-00001"):
        rollstore.ingest(folder, work.folder / "other")


@pytest.mark.parametrize("lengths", [[3, 5, 2], [4, 4, 4], [3, 2, 4], [6], [3, 3, 3]])
@pytest.mark.parametrize("action_shape", [(), (2,)])
def test_imitation_has_a_row_for_each_episode(work, lengths, action_shape):
    random = np.random.default_rng(0)
    columns = {
        "obs": [random.random((n + 1, 3), "f4") for n in lengths],
        "acts": [random.random((n, *action_shape), "f4") for n in lengths],
        "infos": [["{}"] * n for n in lengths],
        "terminal": [number != 1 for number in range(len(lengths))],
        "rews": [random.random(n) for n in lengths],
    }
    datasets.Dataset.from_dict(columns).save_to_disk(work.logs / "rollouts.npz")
    work.ingest()
    assert work.column("length") == lengths
    assert np.array_equal(actions(work), np.concatenate(columns["acts"]))
    assert [end in ("done", "terminated") for end in work.column("ending")] == columns["terminal"]


def test_the_splits_of_a_dataset_are_kept_by_the_setting_that_a_warning_names(work):
    logs = {"train": LOG, "validation": flat(episodes(4, first=3))}
    splits = {name: datasets.Dataset(table(log)) for name, log in logs.items()}
    datasets.DatasetDict(splits).save_to_disk(work.logs / "set")
    assert 'split.fixed = "own"' in "".join(work.ingest()["warnings"])
    work.ingest('split.fixed = "own"')
    assert work.column("split") == ["train"] * 3 + ["val"]


@pytest.mark.parametrize("save", ["to_parquet", "save_to_disk"])
def test_a_row_may_be_an_episode_with_a_list_of_steps(work, save):
    def row(number, length):
        steps = [
            {"observation": {"x": [number, t]}, "action": 10 * number + t} for t in range(length)
        ]
        return {"episode_id": number, "task": f"task {number}", "steps": steps}

    for name, rows in {"a": [row(0, 3), row(1, 2)], "b": [row(2, 4)]}.items():
        getattr(datasets.Dataset.from_list(rows), save)(work.logs / f"{name}.parquet")
    work.ingest()
    assert work.column("length") == [3, 2, 4]
    assert work.column("meta.task") == ["task 0", "task 1", "task 2"]
    assert actions(work).tolist() == [0, 1, 2, 10, 11, 20, 21, 22, 23]
    assert work.store.read(1)["observation.x"].tolist() == [[1, 0], [1, 1]]
