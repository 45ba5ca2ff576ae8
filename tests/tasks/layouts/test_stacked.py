import numpy as np
import pytest

from tests.support import assert_episodes, episodes, flat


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
