import runpy
import sys

import numpy as np
import pytest
import torch

import rollstore
from rollstore.loaders import ReplayBuffer
from tests.support import ROOT, python

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    assert python(EXAMPLES / "make_logs.py", folder / "logs").returncode == 0
    assert python(EXAMPLES / "make_toy_logs.py", folder).returncode == 0
    logs = {"cartpole": "logs", "reach": "reach.npz", "team": "team.npz"}
    return {
        name: (folder / name, rollstore.ingest(folder / log, folder / name))
        for name, log in logs.items()
    }


@pytest.fixture
def run(monkeypatch, capsys):
    """In this process, which has imported torch already."""

    def run(script, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]

    threads = torch.get_num_threads()
    yield run
    torch.set_num_threads(threads)


def test_the_example_logs_are_read_whole(stores):
    counts = {
        name: (len(rollstore.open(path)), s["quarantine"]) for name, (path, s) in stores.items()
    }
    assert counts == {"cartpole": (120, []), "reach": (100, []), "team": (100, [])}
    assert stores["team"][1]["rows"]["absorbing"] == 200
    path, summary = stores["cartpole"]
    episodes = rollstore.open(path).episodes.to_pydict()
    assert summary["rows"]["absorbing"] > 0
    assert len(summary["warnings"]) == 2  # The reward is constant, and absorbing rows were dropped.
    assert episodes["return"] == episodes["length"]  # CartPole pays 1 for each real step.
    assert set(episodes["ending"]) == {"terminated", "truncated"}


def test_each_frame_of_the_demo_shows_its_own_step(stores):
    photograph = runpy.run_path(str(EXAMPLES / "make_logs.py"))["photograph"]
    store = rollstore.open(stores["cartpole"][0])
    for last_of_a_log in (39, 79, 119):
        episode = store.read(last_of_a_log)
        drawn = np.int16([photograph(each) for each in episode["observation"]])
        shifted = (np.roll(drawn, shift, axis=0) for shift in (-1, 0, 1))
        early, aligned, late = (np.abs(episode["camera.main"] - each).mean() for each in shifted)
        assert aligned < min(early, late)


@pytest.mark.filterwarnings("ignore:.*too short")
@pytest.mark.parametrize(
    ("script", "store"),
    [
        ("train_bc.py", "cartpole"),
        ("decision_transformer.py", "cartpole"),
        ("recurrent_lanes.py", "cartpole"),
        ("diffusion_policy.py", "reach"),
        ("world_model.py", "team"),
    ],
)
def test_the_loss_falls(stores, run, script, store):
    losses = run(script, stores[store][0])
    assert losses[-1] < (0.4 if script == "train_bc.py" else 0.85) * losses[0]


def test_collecting_and_training_in_one_loop_raises_the_return(run, tmp_path):
    first, last = run("collect_and_train.py", tmp_path)
    assert last > 2 * first
    archive, buffer = (
        rollstore.open(tmp_path / "archive"),
        ReplayBuffer.restore(tmp_path / "buffer"),
    )
    assert 4000 < len(buffer) <= 5000 < archive.num_steps


def test_a_policy_learns_from_camera_demos_and_needs_the_image_and_the_words(run, tmp_path):
    assert python(EXAMPLES / "make_camera_demos.py", tmp_path / "demos").returncode == 0
    losses = run("language_policy.py", tmp_path / "demos", tmp_path / "store")
    first, *_, last, held_out, other_image, other_words = losses
    assert max(last, held_out) < 0.2 * first
    assert min(other_image, other_words) > 4 * held_out
