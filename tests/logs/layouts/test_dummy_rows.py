import numpy as np
import pytest

from tests.support import assert_episodes, episode

PIECES = [episode(0, 4), episode(1, 3, "truncated")]
PIECES = [{**piece, "actions": np.float32(piece["actions"])[:, None]} for piece in PIECES]


def with_dummy(piece, side, keys):
    room, rows = ((1, 0) if side == "first" else (0, 1)), np.arange(len(piece["observations"]))
    terminal = (rows == rows[-1]) & piece["terminated"][-1]
    extras = {"is_first": rows == 0, "is_last": rows == rows[-1], "is_terminal": terminal}
    extras["discount"] = np.float32(~terminal)
    return {
        "image": piece["observations"],
        "action": np.pad(piece["actions"], (room, (0, 0))),
        "reward": np.pad(piece["rewards"], room),
        **{key: extras[key] for key in keys},
    }


WRITERS = {
    "dreamer": ("first", ["is_first", "is_last", "is_terminal"]),
    "dreamer-torch": ("first", ["is_first", "is_terminal", "discount"]),
    "drq": ("first", ["discount"]),
    "rlds": ("last", ["is_first", "is_last", "is_terminal", "discount"]),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("arrangement", ["files", "list"])
def test_actions_are_lined_up_with_the_observations_that_they_followed(work, writer, arrangement):
    logs = [with_dummy(piece, *WRITERS[writer]) for piece in PIECES]
    for number, log in enumerate(logs if arrangement == "files" else []):
        work.save(f"run{number}/episode.npz", log, compressed=True)
    if arrangement == "list":
        work.save("log.pkl", logs)
    assert work.ingest()["rows"]["padding"] == 2
    assert_episodes(work, PIECES)
    assert work.column("ending") == ["terminated", "truncated"]


def test_episodes_end_to_end(work):
    logs = [with_dummy(piece, *WRITERS["dreamer"]) for piece in PIECES]
    work.read({key: np.concatenate([log[key] for log in logs]) for key in logs[0]})
    assert_episodes(work, PIECES)


def test_a_discount_alone_shifts_nothing(work):
    [found] = work.read({"obs": np.ones((3, 2)), "action": np.ones((3, 1)), "discount": np.ones(3)})
    assert len(found["action"]) == 3


def test_a_real_last_action_needs_the_recipe(fresh):
    log = with_dummy(PIECES[0], *WRITERS["rlds"])
    log["action"][-1] = 5
    assert "read.dummy_row" in fresh().refusal(log)
    assert len(fresh().read(log, 'read.dummy_row = "last"')[0]["action"]) == 4


def test_dm_env_episodes_end_to_end_are_told_apart_by_step_type(work):
    logs = [with_dummy(piece, *WRITERS["drq"]) for piece in PIECES]
    log = {key: np.concatenate([log[key] for log in logs]) for key in logs[0]}
    work.read({**log, "step_type": np.array([0, 1, 1, 1, 2, 0, 1, 1, 2])})
    assert_episodes(work, PIECES)
    assert work.column("ending") == ["terminated", "truncated"]


def test_dreamer_v3_has_the_reward_first_and_the_action_last(fresh):
    logs = [with_dummy(piece, *WRITERS["dreamer"]) for piece in PIECES]
    logs = [{**log, "action": np.roll(log["action"], -1, axis=0)} for log in logs]
    (work := fresh()).read(logs)
    assert_episodes(work, PIECES)
    logs[0]["action"][0] = 0
    assert 'read.dummy_row = "last_action"' in fresh().refusal(logs[0])


@pytest.mark.parametrize("stack", [False, True])
def test_a_first_row_of_nan(work, stack):
    pieces = [PIECES[0], {**PIECES[0], "rewards": np.arange(4.0)}]
    logs = [with_dummy(piece, "first", []) for piece in pieces]
    for log in logs:
        log["action"][0] = log["reward"][0] = np.nan
    work.read({key: np.stack([log[key] for log in logs]) for key in logs[0]} if stack else logs)
    assert_episodes(work, pieces)


def test_rlds_keeps_its_steps_under_a_key(work):
    logs = [with_dummy(piece, *WRITERS["rlds"]) for piece in PIECES]
    steps = [
        [dict(zip(log, row, strict=True)) for row in zip(*log.values(), strict=True)]
        for log in logs
    ]
    work.read([{"steps": each, "episode_metadata": {"file": "x"}} for each in steps])
    assert_episodes(work, PIECES)
    assert work.column("meta.episode_metadata.file") == ["x", "x"]
