import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rollstore
from rollstore.errors import RecipeError
from rollstore.logs.findings import Findings
from rollstore.logs.layouts import read_tapes
from rollstore.logs.tree import Table
from rollstore.recipe import Recipe, parse_recipe
from tests.support import assert_identical, noise, rows

STATES, ACTIONS = noise(7, 12), noise(6, 2, seed=1)
REST = {"reward": np.arange(1.0, 7.0), "truncated": np.arange(6) == 5}
LOG = {"obs": STATES[:-1], "action": ACTIONS, **REST}


def spread(pattern, values, first=0):
    """A column for each value of a row, with the keys sorted as text: `obs_10` before `obs_2`."""
    columns = {pattern.format(i): column for i, column in enumerate(values.T, first)}
    return dict(sorted(columns.items()))


TABLE = {**spread("obs_{}", STATES[:-1]), **spread("action_{}", ACTIONS), **REST}
NEXT = spread("next_obs_{}", STATES[1:])


def steps_of(log):
    return [dict(zip(log, row, strict=True)) for row in zip(*log.values(), strict=True)]


def assert_joined(work, final=False):
    [number] = work.column("id")
    stored = work.store.read(number)
    assert stored.keys() == {"observation", "action", "reward", "terminated", "truncated"}
    assert_identical(stored["observation"], STATES[:-1])
    assert_identical(stored["action"], ACTIONS)
    if final:
        following = work.store.read(number, ["next_observation"])["next_observation"]
        assert_identical(following, STATES[1:])


def advice(text):
    return re.search(r"roles\.\w+ = \[.*?\]", text)[0]


@pytest.mark.parametrize(
    ("now", "then", "first"),
    [
        ("obs_{}", "next_obs_{}", 0),
        ("obs{}", "obs_next{}", 1),
        ("obs[{}]", "next_obs[{}]", 0),
        ("obs_{:02}", "obs_{:02}_next", 0),
        ("obs_{}", "next_state_{}", 0),
        ("obs_{}", "next.obs_{}", 0),
        ("State {}", "Next State {}", 1),
        ("state_feature_{}", "next_state_feature_{}", 0),
        ("s{}", "next_s{}", 0),
    ],
)
def test_numbered_columns_and_their_twins_are_one_field(work, now, then, first):
    states = spread(now, STATES[:-1], first) | spread(then, STATES[1:], first)
    work.read({**states, **spread("action_{}", ACTIONS), **REST}, name="log.npz")
    assert_joined(work, final=True)
    assert "roles." not in work.warnings


@pytest.mark.parametrize(
    "log",
    [
        steps_of(TABLE),
        [TABLE],
        [steps_of(TABLE)],
        {"data": {"episode_0": TABLE}},
        {"steps": TABLE, "config": {"seed": 1}},
    ],
    ids=["steps", "episodes", "lists of steps", "groups", "wrapped"],
)
def test_in_any_layout(work, log):
    work.read(log)
    assert_joined(work)


def test_an_episode_runs_on_into_the_next_parquet_file(work):
    for number in range(2):
        part = rows(TABLE | NEXT, 3 * number, 3 * number + 3)
        pq.write_table(pa.table(part), work.logs / f"part-{number}.parquet")
    work.ingest()
    assert_joined(work, final=True)


def test_columns_that_begin_alike_are_joined_with_a_warning(work):
    log = {"obs": STATES[:-1], "action_steer": ACTIONS[:, 0], "action_gas": ACTIONS[:, 1], **REST}
    [stored] = work.read(log | {"action_log_prob": noise(6)})
    assert_identical(stored["action"], ACTIONS)
    assert "action_log_prob" in stored
    assert work.ingest(advice(work.warnings))["warnings"] == []


def test_dotted_columns_are_one_field_only_where_the_format_cannot_nest(work):
    log = {"action.y": ACTIONS[:, 0], "action.x": ACTIONS[:, 1], **REST}
    log |= spread("obs.{}", STATES[:-1]) | spread("next_obs.{}", STATES[1:])
    findings = Findings("")
    [tape] = read_tapes(Table(log), Recipe(), findings)
    fields = {tape.roles.name(key): array[:] for key, array in tape.steps.items()}
    assert_identical(fields["action"], ACTIONS)
    assert_identical(fields["observation"], STATES[:-1])
    assert_identical(fields["next_observation"], STATES[1:])
    assert not findings.warnings
    [stored] = work.read(log, name="log.npz")
    assert {"action.x", "action.y", "observation.0"} <= stored.keys()


def test_numbered_keys_stay_apart_where_another_key_has_the_role(work):
    [stored] = work.read(LOG | spread("state_{}", noise(6, 2)) | spread("q{}", noise(6, 2)))
    assert {"state_0", "state_1", "q0", "q1"} <= stored.keys()


@pytest.mark.parametrize(
    "log",
    [
        spread("obs_{}", STATES),
        {"obs_mean": noise(6), "obs_std": noise(6), "action_mean": noise(6), "act_std": noise(6)},
        {"obs_0": STATES[:-1], "obs_1": STATES[1:], **spread("action_{}", ACTIONS), **REST},
    ],
    ids=["one role", "statistics", "arrays"],
)
def test_other_numbered_or_prefixed_keys_make_no_log(work, log):
    assert "None of its keys names" in work.refusal(log)


def test_numbered_rewards_may_be_those_of_agents(work):
    log = {key: TABLE[key] for key in TABLE if key != "reward"} | spread("reward_{}", ACTIONS)
    assert 'roles.reward = "reward"' in work.refusal(log)
    [stored] = work.read(log, 'roles.reward = "reward"')
    assert_identical(stored["reward"], ACTIONS)
    assert_identical(stored["observation"], STATES[:-1])


def test_a_state_and_the_next_are_no_vector(work):
    states = np.array([3, 1, 4, 1, 5, 9, 2])
    [stored] = work.read({"s0": states[:-1], "s1": states[1:], "action": ACTIONS, **REST})
    assert "observation" not in stored
    assert 'roles.next_observation = "s1"' in work.warnings


def test_a_gap_in_the_numbers_gets_a_warning(work):
    [stored] = work.read({key: TABLE[key] for key in TABLE if key != "obs_3"})
    assert_identical(stored["observation"], np.delete(STATES[:-1], 3, axis=1))
    assert "number 3 comes before 'obs_4'" in work.warnings


def test_a_dropped_column_is_no_gap(work):
    [stored] = work.read(TABLE, 'fields.drop = ["obs_3"]')
    assert stored["observation"].shape == (6, 11)
    assert "roles." not in work.warnings


def test_two_columns_with_one_number_are_not_joined(work):
    log = TABLE | {"obs_01": noise(6)}
    assert "have the same number" in work.refusal(log, 'roles.observation = "obs"')
    work.read(log)
    assert "have the same number" in work.warnings
    work.ingest('fields.drop = ["obs_01"]')
    assert_joined(work)


def test_whole_numbers_join_floats_only_if_they_stay_the_same(work):
    log = {"obs_0": np.arange(6) + 2**53, "obs_1": noise(6), "action": ACTIONS, **REST}
    assert f"'obs_0' holds {2**53 + 1}, which would change" in work.refusal(log)
    [stored] = work.read(log | {"obs_0": np.arange(6) + 2**40})
    assert stored["observation"][:, 0].tolist() == [2**40 + i for i in range(6)]


CAR = {
    "pose": STATES[:-1, :2],
    "next_pose": STATES[1:, :2],
    **spread("lidar_{}", STATES[:-1, 2:]),
    **spread("next_lidar_{}", STATES[1:, 2:]),
    "user/throttle": ACTIONS[:, 1],
    "user/angle": ACTIONS[:, 0],
}
JOINING = 'roles.action = ["user/angle", "user/throttle"]\nroles.observation = ["pose", "lidar"]\n'


@pytest.mark.parametrize(
    ("log", "layout"),
    [
        (CAR | REST, "auto"),
        (steps_of(CAR | REST), "auto"),
        ([CAR | REST], "auto"),
        ({key: values[None] for key, values in (CAR | REST).items()}, "stacked"),
    ],
    ids=["flat", "steps", "episodes", "stacked"],
)
def test_a_recipe_joins_keys_in_its_own_order(work, log, layout):
    work.read(log, f'{JOINING}read.layout = "{layout}"')
    assert_joined(work, final=True)
    assert not work.ingest()["committed"]
    [report] = rollstore.inspect(
        work.logs, recipe=work.recipe(JOINING + f'read.layout="{layout}"')
    )["sources"]
    assert report["roles"]["action"] == "user_angle+user_throttle"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"user/angle": None}, "roles.action lists 'user.angle', and there is no such key"),
        ({"user/angle": ["left"] * 6}, "text, pictures or a single value in 'user.angle'"),
        ({"user/angle": noise(5)}, "5 rows in 'user.angle' and 6 in 'user.throttle'"),
    ],
)
def test_keys_that_cannot_be_joined(work, change, message):
    assert message in work.refusal(CAR | REST | change, JOINING)


@pytest.mark.parametrize(
    "roles", [{"action": []}, {"action": ["a", "a"]}, {"action": [0, 1]}, {"done": ["a", "b"]}]
)
def test_lists_that_are_no_role(roles):
    with pytest.raises(RecipeError, match=r"roles\.\w+: should"):
        parse_recipe({"roles": roles}, "The recipe")
