import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rollstore
from tests.logs.containers.writers import table
from tests.support import assert_episodes, assert_identical, episodes, flat, noise, rows, unflagged

PIECES = episodes(3, 9, 2)
IDS = {"eps_id": np.repeat([70, 5, 31], [3, 9, 2])}


def write(path, log):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(log if isinstance(log, pa.Table) else table(log), path)


def shard(folder, log, size):
    for number, start in enumerate(range(0, len(log["actions"]), size), 8):
        write(folder / f"part{number}.parquet", rows(log, start, start + size))


@pytest.mark.parametrize("log", [flat(PIECES, twin=True), unflagged(PIECES) | IDS])
@pytest.mark.parametrize("size", [1, 3, 4])
@pytest.mark.parametrize("named", [False, True])
def test_episodes_span_shards(work, log, size, named):
    shard(work.logs, log, size)
    write(work.logs / "index.parquet", {"name": np.arange(2)})
    summary = rollstore.ingest(sorted(work.logs.iterdir()) if named else work.logs, work.path)
    assert_episodes(work, PIECES, finals=False)
    assert len(summary["sources"]) == 1
    assert "side file 'index.parquet'" in summary["warnings"][0]


def test_without_evidence_each_file_is_its_own_episode(work):
    for number, piece in enumerate(PIECES):
        write(work.logs / f"{number}.parquet", unflagged([piece]))
    work.ingest()
    assert_episodes(work, PIECES, finals=False)


def test_a_new_shard_completes_the_last_episode(work):
    log = flat(PIECES) | IDS
    shard(work.logs, rows(log, 0, 4), 4)
    work.ingest()
    shard(work.logs, log, 4)
    assert work.ingest()["episodes"]["replaced"] == 1
    assert_episodes(work, PIECES, finals=False)


def spoil_a_page(data):
    return data[:4] + b"\xff" * 30 + data[34:]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda data: data[:-50], spoil_a_page])
def test_a_broken_shard_is_set_aside_until_it_is_mended(work, damage):
    shard(work.logs, flat(PIECES) | IDS, 4)
    whole = (work.logs / "part9.parquet").read_bytes()
    work.save("part9.parquet", damage(whole))
    with pytest.raises(rollstore.IngestError, match=r"part9\.parquet.*checks\.file"):
        work.ingest('checks.file = "refuse"')
    work.summary = work.ingest()
    assert work.column("length") == [3, 1, 4, 2]  # Nothing is joined across the hole.
    [entry] = work.summary["quarantine"]
    assert (entry["check"], entry["field"]) == ("file", "part9.parquet")
    assert "is incomplete" in work.warnings

    (work.logs / "part9.parquet").write_bytes(whole)
    work.ingest()
    assert sorted(work.column("length")) == [2, 3, 9]
    assert not len(work.store.quarantine)


def test_a_mirror_keeps_what_a_broken_shard_held(work):
    for number, piece in enumerate(PIECES):
        write(work.logs / f"{number}.parquet", flat([piece]))
    work.ingest()
    work.save("1.parquet", b"PAR1")
    for _ in range(2):
        work.ingest(mirror=True)
        assert work.column("length") == [3, 9, 2]
    (work.logs / "1.parquet").unlink()
    work.ingest(mirror=True)
    assert work.column("length") == [3, 2]


@pytest.mark.parametrize("side_file", [False, True])
def test_a_folder_with_no_whole_shard_is_refused(work, side_file):
    work.save("part.parquet", b"PAR1")
    if side_file:
        write(work.logs / "index.parquet", {"name": np.arange(2)})
    with pytest.raises(rollstore.IngestError, match=r"'part\.parquet' is truncated"):
        work.ingest()


def test_kinds_of_column(work):
    frames = noise(4, 5, 3)
    columns = {
        "obs": pa.StructArray.from_arrays(
            [table({"x": frames})["x"].chunk(0), pa.array(range(4))], ["rgb", "n"]
        ),
        "action": pa.FixedSizeListArray.from_arrays(pa.array(np.arange(8, dtype="i1")), 2),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(frames),
        "task": pa.array(["a", "b", "a", "é"]).dictionary_encode(),
        "value": pa.array([1.0, None, 2.0, 3.0]),
        "gaps": pa.array([1, None, 2, 3]),
        "ragged": pa.array([[1], [2, 3], [], [4]]),
        "blob": pa.array([b"x"] * 4),
    }
    write(work.logs / "log", pa.table(columns))
    work.summary = work.ingest()
    found = work.store.read(0)
    assert_identical(found["observation.rgb"], frames)
    assert_identical(found["tensor"], frames)
    assert_identical(found["action"], np.arange(8, dtype="i1").reshape(4, 2))
    assert_identical(found["value"], [1, np.nan, 2, 3])
    assert found["task"].tolist() == ["a", "b", "a", "é"]
    assert all(f"'{key}' was not stored" in work.warnings for key in ("gaps", "ragged", "blob"))


@pytest.mark.parametrize("lengths", [(3, 9, 2), (4, 2, 6), (4, 4, 4, 3, 5)])
def test_a_row_for_each_episode(work, lengths):
    pieces = episodes(*lengths)
    cells = {key: [table({"x": piece[key]})["x"].chunk(0) for piece in pieces] for key in pieces[0]}
    offsets = {key: np.cumsum([0, *map(len, arrays)]) for key, arrays in cells.items()}
    columns = {
        k: pa.ListArray.from_arrays(offsets[k], pa.concat_arrays(v)) for k, v in cells.items()
    }
    write(work.logs / "log", pa.table(columns))
    work.ingest()
    assert_episodes(work, pieces)


def test_a_ragged_column_whose_first_row_has_the_mean_size(work):
    ragged = pa.array([[1, 2], [3], [4, 5, 6]])
    write(work.logs / "log", table(flat(episodes(3))).append_column("contacts", ragged))
    assert "'contacts' was not stored" in work.ingest()["warnings"][0]
    assert work.column("length") == [3]


@pytest.mark.parametrize("version", [2, 3])
def test_lerobot(work, version):
    source, index = flat(PIECES), np.repeat([0, 1, 2], [3, 9, 2])
    log = {
        "observation.state": source["observations"],
        "action": source["actions"],
        "next.reward": source["rewards"],
        "next.done": source["terminated"],
        "timestamp": np.float32(source["actions"] % 1000) / 10,
        "episode_index": index,
        "task_index": index % 2,
    }
    root = work.logs / "push"
    write(
        root / "meta/episodes/chunk-000/file-000.parquet",
        {"episode_index": np.arange(3), "stats/action": np.ones(3)},
    )
    (root / "meta/info.json").write_text(
        json.dumps({"features": {"observation.images.top": {"dtype": "video"}}})
    )
    if version == 2:
        for n, (start, stop) in enumerate([(0, 3), (3, 12), (12, 14)]):
            write(root / f"data/chunk-00{n // 2}/episode_00000{n}.parquet", rows(log, start, stop))
        lines = [
            json.dumps({"task_index": n, "task": task}) for n, task in enumerate(["push", "pull"])
        ]
        (root / "meta/tasks.jsonl").write_text("\n".join(lines))
    else:
        write(root / "data/chunk-000/file-000.parquet", log)
        write(
            root / "meta/tasks.parquet",
            pa.table({"task_index": [0, 1], "__index_level_0__": ["push", "pull"]}),
        )
    work.summary = work.ingest()
    assert [source["path"] for source in work.summary["sources"]] == ["push"]
    assert (work.column("length"), work.column("return")) == ([3, 9, 2], [3, 18, 6])
    assert work.column("ending") == ["done"] * 3
    assert [work.store.read(n)["task"][0] for n in range(3)] == ["push", "pull", "push"]
    assert "cameras that have no frames: 'observation.images.top'" in work.warnings

    (root / "meta/info.json").write_text("{")
    assert "side file 'meta/info.json'" in work.ingest()["warnings"][0]


@pytest.mark.parametrize(
    ("version", "lengths", "words"),
    [
        *[(version, [3, 9, 2], None) for version in (2, 3, None)],
        *[(version, [3, 0, 2], "episodes that its data lacks: '1'.") for version in (2, 3)],
        *[(version, [3, 9, 1], "'2' has 1 of 2.") for version in (2, 3)],
        (None, [3, 9, 0], "counts 3 episodes, and its data has 2."),
        (None, [3, 8, 2], "counts 14 steps, and its data has 13."),
    ],
)
def test_what_lerobot_lists_and_lacks(work, version, lengths, words):
    index = np.repeat([0, 1, 2], lengths)
    log = {"observation.state": noise(len(index), 2), "action": noise(len(index), 2)}
    write(work.logs / "data/chunk-000/file-000.parquet", log | {"episode_index": index})
    info = {"features": {}, "total_episodes": 3, "total_frames": 14}
    work.save("meta/info.json", json.dumps(info).encode())
    listed = [{"episode_index": n, "length": length} for n, length in enumerate([3, 9, 2])]
    if version == 2:
        work.save("meta/episodes.jsonl", "\n".join(map(json.dumps, listed)).encode())
    elif version == 3:
        write(work.logs / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(listed))
    said = [each for each in work.ingest()["warnings"] if "missing_episodes" in each]
    assert [words in each for each in said] == ([True] if words else [])
    assert "missing_episodes" not in str(work.ingest('checks.missing_episodes = "off"')["warnings"])
