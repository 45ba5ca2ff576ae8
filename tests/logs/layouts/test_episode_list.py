import numpy as np
import pytest

from tests.support import assert_identical, episode, episodes, flat


def test_each_element_is_an_episode_with_its_final_observation(work):
    pieces = [episode(0, 3), episode(1, 1, "truncated"), episode(2, 4, None), episode(3, 2)]
    work.read(pieces)
    assert work.column("ending") == ["terminated", "truncated", "unknown", "terminated"]
    for number, piece in enumerate(pieces):
        stored = work.store.read(number, ["observation", "next_observation", "reward"])
        assert_identical(stored["observation"], piece["observations"][:-1])
        assert_identical(stored["next_observation"], piece["observations"][1:])
        assert_identical(stored["reward"], piece["rewards"])


def test_an_initial_state_as_long_as_one_episode_is_still_per_episode(work):
    found = work.read([{**one, "init": {"qpos": np.arange(4.0)}} for one in episodes(4, 3, 9)])
    assert work.column("meta.init.qpos") == [[0, 1, 2, 3]] * 3
    assert "init.qpos" not in found[0]


def test_a_field_of_the_wrong_length_quarantines_only_its_episode(work):
    pieces = [{**one, "value": np.zeros(len(one["actions"]))} for one in episodes(5, 6, 7, 8, 9)]
    pieces[1]["rewards"] = pieces[1]["rewards"][:2]
    pieces[3]["value"] = np.zeros(3)
    work.read(pieces)
    assert work.column("length") == [5, 7, 9]
    assert [tuple(entry.values()) for entry in work.summary["quarantine"]] == [
        ("log.pkl", 5, 11, "rows", "rewards", "6 rows", "2 rows"),
        ("log.pkl", 18, 26, "rows", "value", "8 or 9 rows", "3 rows"),
    ]


def test_empty_elements_are_quarantined(work):
    work.read([episode(0, 3), episode(1, 0), None, episode(2, 2)])
    assert work.column("length") == [3, 2]
    assert [entry["check"] for entry in work.summary["quarantine"]] == ["steps"] * 2


def test_episodes_with_different_extras_keep_their_order(work):
    pieces = episodes(2, 3, 4)
    pieces[1]["value"] = np.ones(3)
    found = work.read(pieces)
    assert work.column("length") == [2, 3, 4]
    assert ["value" in one for one in found] == [False, True, False]
    assert "value" not in work.store.fields


def test_rewards_that_happen_to_be_python_ints_are_not_another_schema(work):
    pieces = [{**episode(0, 2), "rewards": [0, 1]}, {**episode(1, 2), "rewards": [0, 0.5]}]
    assert [one["reward"].tolist() for one in work.read(pieces)] == [[0, 1], [0, 0.5]]


def test_a_wrapped_list_shares_the_values_beside_it(work):
    work.read({"trajectories": episodes(2, 3), "config": {"seed": 7}, "mean": np.zeros(2)})
    assert work.column("meta.config.seed") == [7, 7]
    assert "'mean' was not stored" in work.warnings


def test_two_lists_need_a_choice(fresh):
    log = {"train": episodes(2, 3), "test": episodes(4)}
    assert 'read.key = "train"' in fresh().refusal(log)
    assert len(fresh().read(log, 'read.key = "test"')) == 1


def test_a_flag_that_stays_set_marks_success_and_not_an_end(work):
    pieces = [flat([one], without=["terminated", "truncated"]) for one in episodes(5, 4)]
    found = work.read([{**one, "dones": np.arange(len(one["actions"])) >= 2} for one in pieces])
    assert work.column("length") == [5, 4]
    assert found[0]["dones"].tolist() == [False, False, True, True, True]
    assert found[0]["terminated"].tolist() == [False] * 4 + [True]


def test_elements_that_hold_several_episodes_are_cut_when_next_observations_confirm_it(work):
    work.read([flat(episodes(2, 3), twin=True), flat(episodes(4, 5, first=2), twin=True)])
    assert work.column("length") == [2, 3, 4, 5]


@pytest.mark.parametrize(("setting", "lengths"), [("flags", [2, 3]), ("layout", [5])])
def test_otherwise_inner_flags_need_a_recipe(fresh, setting, lengths):
    log, work = [flat(episodes(2, 3))], fresh()
    assert "cut.boundary" in fresh().refusal(log)
    work.read(log, f'cut.boundary = "{setting}"')
    assert work.column("length") == lengths
