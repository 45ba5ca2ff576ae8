import numpy as np
import pytest

from tests.support import assert_identical, episode, episodes, flat, rows, unflagged

PIECES = episodes(3, 5, 2)
LAST = np.isin(np.arange(10), [2, 7, 9])
FIRST = np.roll(LAST, 1)


@pytest.mark.parametrize(
    ("marks", "ending"),
    [
        ({"dones": LAST}, "done"),
        ({"Done": LAST.astype(np.float32)[:, None]}, "done"),
        ({"terminals": LAST.astype(int).tolist()}, "done"),
        ({"not_done": 1.0 - LAST}, "done"),
        ({"terminated": LAST}, "terminated"),
        ({"terminals": LAST, "timeouts": LAST & False}, "terminated"),
        ({"terminals": LAST & False, "timeouts": LAST}, "truncated"),
        ({"dones": LAST, "timeouts": LAST}, "truncated"),
        ({"terminated": LAST & False, "truncs": LAST}, "truncated"),
        ({"dones": LAST, "terminals": LAST & False}, "truncated"),
        (
            {"dones": LAST, "infos": [{"TimeLimit.truncated": True} if x else {} for x in LAST]},
            "truncated",
        ),
        ({"episode_terminals": LAST, "terminals": LAST | np.roll(LAST, -1)}, "terminated"),
        ({"episode_starts": FIRST}, "unknown"),
        ({"reset": np.append(False, FIRST[1:])}, "unknown"),
        ({"is_first": FIRST, "dones": LAST}, "done"),
        ({"episode_starts": np.array([0, 3, 8])}, "unknown"),
        ({"episode_ends": np.array([3, 8, 10])}, "unknown"),
        ({"traj_lengths": [3, 5, 2]}, "unknown"),
        ({"indices": np.array([3, 8]), "terminal": np.ones(3, bool)}, "done"),
        ({"eps_id": np.repeat([70, 5, 31], [3, 5, 2])}, "unknown"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else value,
)
@pytest.mark.parametrize("name", ["log.pkl", "log.npz"])
def test_every_way_of_marking_ends(work, marks, ending, name):
    found = work.read({**unflagged(PIECES), **marks}, name=name)
    assert work.column("ending") == [ending] * 3
    assert work.column("return") == [3, 10, 6]
    for stored, piece in zip(found, PIECES, strict=True):
        assert_identical(stored["observation"], piece["observations"][:-1])
        assert_identical(stored["action"], piece["actions"])
        assert_identical(
            stored["terminated"], piece["terminated"] & (ending in ("terminated", "done"))
        )
        assert_identical(stored["truncated"], piece["terminated"] & (ending == "truncated"))


@pytest.mark.parametrize("marks", [{"indices": np.array([3, 8])}, {"dones": LAST}])
def test_observations_with_a_row_more_for_each_episode(work, marks):
    observations = np.concatenate([piece["observations"] for piece in PIECES])
    work.read({**unflagged(PIECES), **marks, "observations": observations})
    for number, piece in enumerate(PIECES):
        stored = work.store.read(number, ["observation", "next_observation"])
        assert_identical(stored["observation"], piece["observations"][:-1])
        assert_identical(stored["next_observation"], piece["observations"][1:])


def test_rows_after_the_last_flag_are_an_unfinished_episode(work):
    work.read(rows(flat(PIECES), 0, 9))
    assert work.column("length") == [3, 5, 1]
    assert work.column("ending") == ["terminated", "terminated", "unfinished"]
    assert "unfinished" in work.warnings


def test_a_log_without_boundaries_is_one_episode_and_no_reward_is_invented(work):
    [found] = work.read({"s": np.ones((10, 2)), "a": np.arange(10)})
    assert sorted(found) == ["action", "observation", "terminated", "truncated"]
    assert (work.column("ending"), work.column("return")) == (["unknown"], [None])
    assert "roles.done" in work.warnings


@pytest.mark.parametrize(
    "marks", [{"episode_ends": np.array([3, 8, 10, 0, 0])}, {"dones": LAST}, {"not_done": ~LAST}]
)
def test_preallocated_zeros_are_padding(work, marks):
    def grown(values):
        return np.concatenate([values, np.zeros_like(values)[:4]]) if len(values) == 10 else values

    work.read({key: grown(values) for key, values in {**unflagged(PIECES), **marks}.items()})
    assert work.column("length") == [3, 5, 2]
    assert work.summary["rows"]["padding"] == 4


def test_zeros_at_the_end_of_a_grid_world_are_real_steps(work):
    work.read(
        {"obs": np.array([1, 2, 0, 0]), "acts": np.array([1, 1, 0, 0]), "dones": [0, 1, 0, 0]}
    )
    assert work.column("length") == [2, 2]


def test_data_after_the_last_indexed_end_is_kept(work):
    work.read({**unflagged(PIECES), "episode_ends": np.array([3, 8])})
    assert work.column("ending") == ["unknown", "unknown", "unfinished"]


def test_an_index_beside_the_data(work):
    log = {f"data/{key}": values for key, values in unflagged(PIECES).items()}
    work.read({**log, "meta/episode_ends": np.array([3, 8, 10])}, name="log.npz")
    assert work.column("length") == [3, 5, 2]


def test_an_empty_episode_in_an_index_is_quarantined_and_meta_stays_aligned(work):
    work.read({**unflagged(PIECES), "traj_lengths": [3, 0, 5, 2], "seed": np.arange(4)})
    assert work.column("meta.seed") == [0, 2, 3]
    assert [entry["check"] for entry in work.summary["quarantine"]] == ["steps"]


def test_nested_fields_text_and_what_is_not_per_step(work):
    log = flat(PIECES)
    images = np.arange(40, dtype=np.uint8).reshape(10, 2, 2)
    log["observations"] = {"state": log["observations"], "image": images}
    log["rewards"] = log["rewards"][:, None]
    extras = {
        "infos": [{"x": float(row), **({"rare": 1} if row == 4 else {})} for row in range(10)],
        "note": [f"étape {row}" for row in range(10)],
        "value": np.ones((10, 1)),
        "success": np.array([True, False, True]),
        "env": "Door-v0",
        "ragged": [np.zeros(row) for row in range(10)],
        "odd": np.zeros(7),
        "placeholder": np.zeros((10, 0)),
    }
    second = work.read({**log, **extras})[1]
    assert {name: values.shape for name, values in second.items()} == {
        "observation.image": (5, 2, 2),
        "observation.state": (5, 2),
        "value": (5, 1),
        **dict.fromkeys(["action", "reward", "terminated", "truncated", "infos.x", "note"], (5,)),
    }
    assert second["note"][0] == "étape 3"
    assert work.column("meta.success") == [True, False, True]
    assert work.column("meta.env") == ["Door-v0"] * 3
    for key in ("infos.rare", "ragged", "odd", "placeholder"):
        assert f"'{key}' was not stored" in work.warnings


def test_a_file_with_one_episode_and_its_own_values(work):
    one = episode(0, 5)
    work.read(
        {"obs": one["observations"], "acts": one["actions"], "done": True, "goal": np.ones(2)}
    )
    assert (work.column("ending"), work.column("meta.goal")) == (["done"], [[1, 1]])


def test_a_recipe_names_roles_and_the_displaced_key_is_kept(work):
    log = {"observation": np.zeros(10), "x": np.arange(10), "y": np.ones(10), "over": LAST}
    found = work.read(log, '[roles]\nobservation = "x"\naction = "y"\ndone = "over"')
    assert found[2]["observation"].tolist() == [8, 9]
    assert found[2]["logged_observation"].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"obs": np.zeros(10)}, "could each be the observation"),
        ({"rewards": np.zeros(9)}, "'rewards' has 9 rows"),
        ({"observations": np.zeros(17)}, "'observations' has 17 rows"),
        ({"observations": ["a room"] * 10}, "'observations' holds text"),
        ({"dones": LAST * 0.5}, "holds 0.5"),
        ({"episode_ends": np.array([8, 3, 10])}, "runs backwards"),
        ({"episode_ends": np.array([3, 11])}, "past the end"),
        ({"episode_ends": np.array([2, 7, 9])}, "one row short"),
        ({"episode_ends": [3, 8, 10], "traj_lengths": [5, 5]}, "disagree"),
        ({"episode_id": np.arange(10) % 2}, "rows of its episodes are mixed"),
    ],
)
def test_refusals_name_the_cause(work, change, words):
    assert words in work.refusal({**unflagged(PIECES), **change})


def test_an_index_in_meta_is_found_when_a_role_has_its_full_path(work):
    log = {"data": {"eef": np.arange(10.0)}, "meta": {"episode_ends": np.array([3, 8, 10])}}
    assert "'data.eef'" in work.refusal(log)
    work.read(log, 'roles.observation = "data"')
    assert work.column("length") == [3, 5, 2]


def test_flags_on_rows_in_a_row_may_mark_success(work):
    work.read({**unflagged(PIECES), "terminals": np.isin(np.arange(10), [4, 5]), "timeouts": LAST})
    assert "roles.terminated = false" in work.warnings
    work.ingest("roles.terminated = false")
    assert work.column("length") == [3, 5, 2]


def test_a_running_length_is_a_field_and_no_index(work):
    running = np.array([1, 2, 3, 1, 2, 3, 4, 5, 1, 2])
    work.read({**flat(PIECES), "actions": np.ones((10, 2)), "episode_lengths": running})
    assert work.column("length") == [3, 5, 2]


def test_a_not_done_flag_for_each_episode_ends_none_of_its_other_rows(work):
    work.read({**unflagged(PIECES), "traj_lengths": [3, 5, 2], "not_done": np.array([0, 1, 0])})
    assert work.column("length") == [3, 5, 2]
    assert work.column("ending") == ["done", "unknown", "done"]
    assert "not_done" not in work.store.fields


def test_animalai_logs_have_no_actions(work):
    log = unflagged(PIECES)
    found = work.read({"s": log["observations"], "r": log["rewards"], "reset": FIRST}, name="a.npz")
    assert work.column("length") == [3, 5, 2]
    assert sorted(found[0]) == ["observation", "reward", "terminated", "truncated"]
