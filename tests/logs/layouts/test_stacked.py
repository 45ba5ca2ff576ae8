import numpy as np
import pytest

from tests.support import assert_episodes, episodes, flat, noise


def by_key(pieces, without=()):
    return {key: [piece[key] for piece in pieces] for key in pieces[0] if key not in without}


def padded(pieces, width, fill=0, without=("terminated", "truncated")):
    def pad(values, piece):
        room = [(0, width - len(piece["actions"]))] + [(0, 0)] * (values.ndim - 1)
        return np.pad(values, room, constant_values=fill)

    keys = [key for key in pieces[0] if key not in without]
    return {key: np.stack([pad(piece[key], piece) for piece in pieces]) for key in keys}


@pytest.mark.parametrize("lengths", [(3, 5, 2), (4, 4, 4, 4), (4,)])
@pytest.mark.parametrize("without", [(), ("terminated", "truncated")])
@pytest.mark.parametrize("finals", [True, False])
def test_a_dict_of_lists(work, lengths, without, finals):
    pieces = episodes(*lengths)
    log = by_key(pieces if finals else [flat([piece]) for piece in pieces], without)
    work.read({**log, "seed": list(range(len(lengths))), "env": "x"})
    assert_episodes(work, pieces, finals)
    assert work.column("meta.seed") == list(range(len(lengths)))


PIECES = episodes(3, 6, 2)
FILLED = np.arange(6) < np.array([[3], [6], [2]])


@pytest.mark.parametrize(
    "log",
    [
        {**padded(PIECES, 6, fill=7), "lengths": np.array([3, 6, 2])},
        {**padded(PIECES, 6, fill=7), "filled": FILLED[..., None].astype(int)},
        {**padded(PIECES, 6), "mask": FILLED},
        padded(PIECES, 6, without=()),
    ],
    ids=["lengths", "filled", "mask", "flags"],
)
@pytest.mark.parametrize("as_list", [False, True])
def test_padding_is_not_data(work, log, as_list):
    if as_list:
        blank = {key: np.where(values == 7, 0, values) for key, values in log.items()}
        log = [{k: v[i] if v.ndim > 1 else int(v[i]) for k, v in blank.items()} for i in range(3)]
    work.read(log, name="log.pkl" if as_list else "log.npz")
    assert_episodes(work, PIECES)
    assert work.summary["rows"]["padding"] == 7


def test_pymarl_fills_one_more_row_for_the_last_observation(work):
    log = padded(PIECES, 7, without=["truncated"])
    log["observations"] = log["observations"][:, :7]
    work.read({**log, "filled": np.arange(7) <= np.array([[3], [6], [2]])})
    assert_episodes(work, PIECES)
    assert work.column("ending") == ["terminated"] * 3


def test_lengths_beyond_the_block_are_refused(work):
    assert "'lengths' is not within" in work.refusal({**padded(PIECES, 6), "lengths": [3, 9, 2]})


@pytest.mark.parametrize("recipe", [None, "read.multi_agent = true"])
def test_a_pymarl_batch_in_which_every_episode_runs_out_of_time(work, recipe):
    log = {
        "obs": noise(2, 5, 3, 4),
        "actions": np.ones((2, 5, 3, 1), int),
        "reward": np.ones((2, 5, 1)),
    }
    log |= {
        "actions_onehot": np.ones((2, 5, 3, 6)),
        "terminated": np.zeros((2, 5, 1)),
        "filled": np.ones((2, 5, 1)),
    }
    log["reward"][:, -1] = 0
    work.read(log, recipe)
    assert work.column("length") == [4, 4]


def test_returns_show_which_axis_is_time(work):
    rewards = noise(3, 5)
    work.read(
        {"obs": noise(3, 5, 2), "acs": noise(3, 5, 2), "rews": rewards, "ep_rets": rewards.sum(1)}
    )
    assert work.column("length") == [5] * 3


def test_a_block_of_dict_observations(work):
    observations = np.array(
        [[{"goal": np.full(3, 9.0 * e + t)} for t in range(5)] for e in range(2)]
    )
    found = work.read({"obs": observations, "acs": noise(2, 4, 2)}, name="log.npz")
    assert found[1]["observation.goal"][:, 0].tolist() == [9, 10, 11, 12]
