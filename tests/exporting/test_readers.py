"""Each format, opened as its own users open it."""

import minari
import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from gymnasium import spaces

import rollstore
from tests.exporting.stores import LENGTHS, pixels, steps, stored, varied
from tests.support import assert_identical, noise


def joined(store, name):
    return np.concatenate([store.read(n, [name])[name] for n in store.episodes["id"].to_pylist()])


def test_numpy_finds_the_keys_of_d4rl(tmp_path):
    store = varied(tmp_path, lambda n, t: {"infos": {"qpos": noise(t, 2)}, "task": ["push"] * t})
    rollstore.export(store, tmp_path / "data", format="npz")
    names = {
        "observations": "observation",
        "next_observations": "next_observation",
        "actions": "action",
        "rewards": "reward",
        "terminals": "terminated",
        "timeouts": "truncated",
        "infos/qpos": "infos.qpos",
    }
    with np.load(tmp_path / "data", allow_pickle=False) as data:
        assert set(data) == {*names, "task"}
        assert data["task"].tolist() == ["push"] * sum(LENGTHS)
        for key, name in names.items():
            assert_identical(data[key], joined(store, name))


def test_zarr_finds_flat_arrays_and_episode_ends(tmp_path):
    def changes(number, length):
        meta = {"tags": [1] * (number + 1), "lengths": 5} | ({"rare": 1} if number else {})
        return {"observation": {"image": pixels(number, length + 1)}, "meta": meta}

    store = varied(tmp_path, changes)
    exported = rollstore.export(store, tmp_path / "out", format="zarr2")
    root = zarr.open_group(tmp_path / "out", mode="r", zarr_format=2)
    assert_identical(root["meta/episode_ends"][:], np.cumsum(LENGTHS))
    assert_identical(root["meta/split"][:], ["train"] * len(LENGTHS))
    assert sorted(root["data"]) == sorted([*store.fields, "next_observation.image"])
    for name, array in root["data"].arrays():
        assert_identical(array[:], joined(store, name))
    assert exported["warnings"] == [
        "Wrote 'meta.lengths' as 'logged_lengths', because a reader would take that name for "
        "something else.",
        "Left out 'meta.rare': only some episodes have it, and an array has no gaps.",
        "Left out 'meta.tags': its lists are empty, uneven or have gaps.",
    ]


def test_parquet_rows_name_their_episode(tmp_path):
    rollstore.export(varied(tmp_path).select(ids=[1, 3]), tmp_path / "out", format="parquet")
    table = pq.read_table(tmp_path / "out")
    assert table["episode_id"].to_pylist() == [1, 3, 3, 3]
    assert table.to_pylist()[0] == {
        "episode_id": 1,
        "observation": [1000.5, -1000],
        "next_observation": [1001.5, -1001],
        "action": 1001,
        "reward": 2,
        "terminated": False,
        "truncated": True,
    }


def test_minari_loads_equal_episodes(tmp_path, monkeypatch):
    def changes(number, length):
        observation = {
            "image": pixels(number, length + 1),
            "arm": {"state": noise(length + 1, 3), "touch": np.arange(length + 1) > 1},
            "pair": {"_index_0": np.arange(length + 1), "_index_1": noise(length + 1)},
            "mission": [f"go é{number}"] * (length + 1),
        }
        meta = {"seed": 7 + number} | ({"rare": [1.5, 2]} if number == 2 else {})
        return {"observation": observation, "force": noise(length, 2), "meta": meta}

    store = varied(tmp_path, changes)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    rollstore.export(store, tmp_path / "datasets/lab/arm-v2", format="minari")
    assert list(minari.list_local_datasets()) == ["lab/arm-v2"]
    dataset = minari.load_dataset("lab/arm-v2")
    assert (dataset.spec.version, len(dataset), dataset.total_steps) == (2, 4, sum(LENGTHS))
    assert dataset.observation_space["image"] == spaces.Box(0, 255, (32, 32, 3), np.uint8)
    assert dataset.action_space == spaces.Discrete(3004)
    for number, episode in enumerate(dataset.iterate_episodes()):
        given, found = changes(number, LENGTHS[number])["observation"], episode.observations
        assert_identical(found["image"], given["image"])
        for name, values in given["arm"].items():
            assert_identical(found["arm"][name], values)
        assert_identical(found["pair"][1], given["pair"]["_index_1"])
        assert found["mission"] == given["mission"]
        assert found["mission"][0] in dataset.observation_space["mission"]
        expected = store.read(number)
        assert_identical(episode.actions, expected["action"])
        assert_identical(episode.rewards, expected["reward"])
        assert_identical(episode.terminations, expected["terminated"])
        assert_identical(episode.truncations, expected["truncated"])
        assert_identical(episode.infos["force"], expected["force"])
    meta = list(dataset.storage.get_episode_metadata(range(4)))
    assert [(each["id"], each["seed"], each["total_steps"]) for each in meta] == [
        (number, 7 + number, length) for number, length in enumerate(LENGTHS)
    ]
    assert [list(each.get("rare", [])) for each in meta] == [[], [], [1.5, 2], []]


def test_minari_reports_what_has_no_place(tmp_path):
    piece = steps(0, 2, next_action=np.array([2, 3]), meta={"seed": "none", "id": 9})
    exported = rollstore.export(stored(tmp_path, [piece]), tmp_path / "my data", format="minari")
    assert "Left out the final values of 'action'" in exported["warnings"][0]
    dataset = minari.MinariDataset(tmp_path / "my data/data")
    [meta] = dataset.storage.get_episode_metadata([0])
    assert (meta["id"], meta["logged_id"], meta["logged_seed"]) == (0, 9, "none")
    assert dataset.spec.dataset_id == "my_data-v0"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"reward": None}, r"needs rewards.*roles\.reward"),
        ({"action": None}, r"needs actions.*roles\.action"),
        ({"observation": noise(3, 2)}, r"last step.*missing in 1 of 1 episodes.*export as npz"),
    ],
)
def test_minari_says_what_the_store_lacks(tmp_path, changes, words):
    store = stored(tmp_path, [steps(0, 3, **changes)])
    with pytest.raises(rollstore.RollstoreError, match=words):
        rollstore.export(store, tmp_path / "new/out", format="minari")
    assert not (tmp_path / "new").exists()


def test_among_minaris_own_datasets_a_name_must_be_one_that_it_can_list(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(root := tmp_path / "datasets"))
    store = stored(tmp_path, [steps(0, 2)])
    with pytest.raises(rollstore.RollstoreError, match="datasets/run_1-v0"):
        rollstore.export(store, root / "run.1", format="minari")
    rollstore.export(store, root / "run_1-v0", format="minari")
    assert list(minari.list_local_datasets()) == ["run_1-v0"]
