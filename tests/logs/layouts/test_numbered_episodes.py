import pytest

from tests.support import assert_episodes, episodes

KEYS = ("observations", "actions", "rewards")


def side_by_side(pieces):
    return {f"{key}_{i}": piece[key] for i, piece in enumerate(pieces) for key in KEYS}


@pytest.mark.parametrize("name", ["log.npz", "log.pkl"])
def test_numbered_keys_of_different_lengths_are_episodes(work, name):
    pieces = episodes(*range(3, 15))
    work.read({**side_by_side(pieces), "seed": 7}, name=name)
    assert_episodes(work, pieces)
    assert work.column("meta.seed") == [7] * 12


def test_numbered_keys_of_one_length_need_the_layout(work):
    pieces = episodes(5, 5, 5)
    log, advice = side_by_side(pieces), 'read.layout = "groups"'
    assert advice in work.refusal(log)
    work.read(log, advice)
    assert_episodes(work, pieces)


def test_numbers_that_do_not_pair_up_are_no_episodes(work):
    log = side_by_side(episodes(5, 7))
    del log["observations_1"]
    assert "groups" not in work.refusal(log)
