import shutil

import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from tests.support import assert_identical, noise

pytestmark = pytest.mark.filterwarnings("ignore")


def write_minari(work, data_format, count=2):
    """A dataset from Minari's own writer. Gives its `data` folder and its episodes."""
    box = spaces.Box(-9, 9, (2, 3))
    observation_space = spaces.Dict(
        grid=box, pair=spaces.Tuple([spaces.Box(-9, 9, ()), spaces.Discrete(4)])
    )
    buffers = [
        EpisodeBuffer(
            observations={
                "grid": noise(4, 2, 3, seed=n),
                "pair": (noise(4, seed=n), np.arange(4)),
            },
            actions=np.arange(12).reshape(3, 2, 2) % 5,
            rewards=[1.0, 2.0, 3.0],
            terminations=[False, False, True],
            truncations=[False] * 3,
            infos={"pose": noise(4, 3, 3), "inner": {"speed": noise(4)}},
        )
        for n in range(count)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", str(work.folder / "minari"))
        minari.create_dataset_from_buffers(
            "set-v0",
            buffers,
            observation_space=observation_space,
            action_space=spaces.MultiDiscrete([[5, 5], [5, 5]]),
            data_format=data_format,
        )
    return shutil.copytree(work.folder / "minari/set-v0/data", work.logs / "data"), buffers


@pytest.mark.parametrize("data_format", ["parquet", "arrow"])
def test_flattened_shapes_are_restored(work, data_format):
    _, buffers = write_minari(work, data_format)
    assert "metadata.json" not in str(work.ingest()["warnings"])
    for number, theirs in enumerate(buffers):
        ours = work.store.read(number) | work.store.read(number, ["next_observation"])
        assert_identical(ours["observation.grid"], theirs.observations["grid"][:-1])
        assert_identical(ours["next_observation.grid"], theirs.observations["grid"][1:])
        assert_identical(ours["observation.pair.0"], theirs.observations["pair"][0][:-1])
        assert_identical(ours["action"], theirs.actions)
        assert_identical(ours["infos.pose"], theirs.infos["pose"][:-1])
        assert_identical(ours["infos.inner.speed"], theirs.infos["inner"]["speed"][:-1])


@pytest.mark.parametrize("lost", [[0, 1], [2], [3, 4]])
@pytest.mark.parametrize("data_format", ["parquet", "arrow"])
def test_lost_folders_are_named(work, lost, data_format):
    data, _ = write_minari(work, data_format, count=5)
    for number in lost:
        shutil.rmtree(data / str(number))
    [warning] = [each for each in work.ingest()["warnings"] if "metadata.json" in each]
    assert f"its data lacks: {', '.join(map(repr, map(str, lost)))}." in warning


def test_a_lost_group_is_counted(work):
    data, _ = write_minari(work, "hdf5", count=3)
    assert "metadata" not in str(work.ingest()["warnings"])
    with h5py.File(data / "main_data.hdf5", "a") as file:
        del file["episode_2"]
    assert "counts 3 episodes, and its data has 2" in str(work.ingest()["warnings"])


def test_broken_metadata_is_named(work):
    data, _ = write_minari(work, "parquet")
    (data / "metadata.json").write_text("{")
    assert "'metadata.json' beside it cannot be read" in str(work.ingest()["warnings"])
