import shutil

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

from tests.support import assert_episodes, assert_identical, episodes, flat, unflagged


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("data_format", ["hdf5", "parquet"])
def test_what_minari_writes_is_what_minari_reads(work, monkeypatch, data_format):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(work.folder / "minari"))
    env, buffers = gymnasium.make("CartPole-v1", max_episode_steps=20), []
    env.action_space.seed(0)
    for seed in range(12):
        observations, steps = [env.reset(seed=seed)[0]], []
        while not (steps and any(steps[-1][2:])):
            action = env.action_space.sample()
            observation, *outcome, _ = env.step(action)
            observations.append(observation)
            steps.append((action, *outcome))
        columns = map(list, zip(*steps, strict=True))
        named = dict(
            zip(["actions", "rewards", "terminations", "truncations"], columns, strict=True)
        )
        buffers.append(EpisodeBuffer(observations=np.array(observations), **named))
    dataset = minari.create_dataset_from_buffers(
        "cartpole-v0", buffers, env, data_format=data_format
    )
    shutil.copytree(work.folder / "minari/cartpole-v0", work.logs / "cartpole")
    work.ingest()
    assert set(work.column("ending")) == {"terminated", "truncated"}
    for number, theirs in zip(work.column("id"), dataset, strict=True):
        ours = work.store.read(number) | work.store.read(number, ["next_observation"])
        assert_identical(ours["observation"], theirs.observations[:-1])
        assert_identical(ours["next_observation"], theirs.observations[1:])
        assert_identical(ours["action"], theirs.actions)
        assert_identical(ours["terminated"], theirs.terminations)
        assert_identical(ours["truncated"], theirs.truncations)


def test_robomimic_sets_dones_at_each_success(work):
    with h5py.File(work.logs / "demo.hdf5", "w") as file:
        file.create_group("data").attrs["env_args"] = "{}"
        file["mask/train"] = [b"demo_2"]
        for name, piece in zip(["demo_10", "demo_2"], episodes(5, 4), strict=True):
            group = file.create_group(f"data/{name}")
            group["obs/pos"], group["next_obs/pos"] = (
                piece["observations"][:-1],
                piece["observations"][1:],
            )
            group["actions"], group["states"] = piece["actions"], piece["rewards"]
            group["dones"] = np.arange(len(piece["actions"])) == 1
    work.summary = work.ingest()
    assert (work.column("length"), work.column("meta.group")) == ([4, 5], ["demo_2", "demo_10"])
    assert work.store.read(0)["dones"].tolist() == [False, True, False, False]
    assert sorted(work.store.fields)[:4] == ["action", "dones", "observation.pos", "states"]
    assert work.column("meta.env_args") == ["{}"] * 2
    assert "'mask.train' was not stored" in work.warnings


def test_numbered_runs_are_not_taken_for_episodes(work):
    work.read({f"seed_{n}": flat(episodes(2, 3, first=2 * n), twin=True) for n in range(2)})
    assert work.column("length") == [2, 3, 2, 3]


def test_d3rlpy_2_numbers_its_keys(work):
    pieces, log = episodes(3, 4), {"num_episodes": 2, "version": "2.1"}
    for n, piece in enumerate(pieces):
        log |= {f"{key}_{n}": values for key, values in unflagged([piece]).items()}
        log[f"terminated_{n}"] = n == 0
    work.read(log)
    assert_episodes(work, pieces, finals=False)
    assert work.column("ending") == ["terminated", "truncated"]


@pytest.mark.parametrize("lost", [0, 1])
def test_an_episode_that_d3rlpy_2_counts_and_lacks(work, lost):
    log = {"num_episodes": np.array(3)}
    for n, piece in enumerate(episodes(3, 4, 5)):
        if n != lost:
            log |= {f"{key}_{n}": values for key, values in unflagged([piece]).items()}
    assert len(work.read(log)) == 2
    assert "counts 3 episodes, and its data has 2" in work.warnings


@pytest.mark.parametrize(
    ("total", "samples", "train", "words"),
    [
        (9, 4, ["demo_0", "demo_1"], None),
        (12, 4, ["demo_1", "demo_2"], "episodes that its data lacks: 'demo_2'."),
        (12, 4, ["demo_1"], "counts 12 steps, and its data has 9."),
        (11, 6, ["demo_1"], "'demo_1' has 4 of 6."),
    ],
)
def test_what_robomimic_lists_and_lacks(work, total, samples, train, words):
    with h5py.File(work.logs / "demo.hdf5", "w") as file:
        file.create_group("data").attrs["total"] = total
        file["mask/train"] = np.array(train, "S")
        for n, (piece, count) in enumerate(zip(episodes(5, 4), [5, samples], strict=True)):
            group = file.create_group(f"data/demo_{n}")
            group.update(unflagged([piece]))
            group.attrs["num_samples"] = count
    said = [each for each in work.ingest()["warnings"] if "missing_episodes" in each]
    assert [words in each for each in said] == ([True] if words else [])
