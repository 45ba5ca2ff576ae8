"""Public logs, which live outside the repository, against their known answers."""

import json

import numpy as np
import pytest

import rollstore
from rollstore.upkeep import verify
from tests.support import ROOT, blocks

LOGS = ROOT.parent / "shared" / "logs"
EXPECTED = json.loads((LOGS / "expected.json").read_text()) if LOGS.is_dir() else {}
MORE_LOGS = LOGS.with_name("more-logs")
CAUSES = {"lfs-pointer": "git lfs pull", "cs285-policy-weights": "model weights"}

pytestmark = pytest.mark.skipif(not LOGS.is_dir(), reason="the public logs are not present")


def having(*outcomes):
    names = [name for name, log in EXPECTED.items() if log["outcome"] in outcomes]
    return pytest.mark.parametrize("name", names)


def documented_recipe(name):
    """The docs mark each recipe for a public log with the file that it is for."""
    file = EXPECTED[name]["source"]["path"].rpartition("/")[2]
    [recipe] = [text for text in blocks(ROOT / "docs/recipes.md", "toml") if file in text]
    return recipe


@having("read", "recipe")
def test_the_episodes_are_as_expected(work, name):
    expected, work.logs = EXPECTED[name], LOGS / name
    recipe = documented_recipe(name) if expected["outcome"] == "recipe" else None
    assert_read_as_expected(work, expected, recipe)


def assert_read_as_expected(work, expected, recipe=None):
    assert work.ingest(recipe)["quarantine"] == []
    assert work.column("length") == expected["episode_lengths"]
    if expected["reward_sum"] is None:
        assert set(work.column("return")) == {None}
    else:
        assert sum(work.column("return")) == pytest.approx(expected["reward_sum"], rel=1e-5)
    assert verify(work.path)["problems"] == []
    assert not work.ingest()["committed"]


@pytest.mark.skipif(not MORE_LOGS.is_dir(), reason="the public robot logs are not present")
@pytest.mark.parametrize(
    ("name", "mark"),
    [("rllib-json-recsys", None), ("donkeycar-tub", ".catalog"), ("droid-mp4-json", "199.json")],
)
def test_logs_in_json_are_as_expected(work, name, mark):
    expected = json.loads((MORE_LOGS / "expected.json").read_text())[name]
    work.logs = MORE_LOGS / name
    recipes = [text for text in blocks(ROOT / "docs/recipes.md", "toml") if mark and mark in text]
    assert_read_as_expected(work, expected, *recipes)
    store, ids = work.store, work.column("id")
    images = sorted(field for field, (_, shape) in store.fields.items() if len(shape) == 3)
    for field, camera in zip(images, expected.get("cameras", {}).values(), strict=True):
        for mean, at in (("first_mean", 0), ("last_mean", -1)):
            frame = np.asarray(store.read(ids[at], [field])[field][at])
            assert frame.mean((0, 1)).tolist() == pytest.approx(camera[mean], abs=1.5)


@having("read")
def test_the_printed_recipe_gives_the_same_reading(work, name):
    first = rollstore.inspect(LOGS / name)["sources"][0]
    again = rollstore.inspect(LOGS / name, recipe=work.recipe(first["recipe_toml"]))["sources"][0]
    for key in ("lengths", "endings", "fields", "rows", "roles", "recipe_toml"):
        assert again[key] == first[key]


@having("refused", "recipe")
def test_refused_by_cause(tmp_path, name):
    with pytest.raises(rollstore.IngestError, match=CAUSES.get(name, "a recipe")):
        rollstore.ingest(LOGS / name, tmp_path)


@pytest.mark.skipif(not MORE_LOGS.is_dir(), reason="the further public logs are not present")
def test_world_models_with_the_documented_recipe(work):
    name = "worldmodels-carracing"
    work.logs = MORE_LOGS / name
    [recipe] = [text for text in blocks(ROOT / "docs/recipes.md", "toml") if "rollout_0" in text]
    expected = json.loads((MORE_LOGS / "expected.json").read_text())[name]
    assert_read_as_expected(work, expected, recipe)


@pytest.mark.skipif(not MORE_LOGS.is_dir(), reason="the public logs are not present")
@pytest.mark.parametrize("name", ["boptest-dqn-deque", "coach-acrobot-csv", "odis-smac-h5"])
def test_tuples_tables_and_blocks_need_no_recipe(work, name):
    work.logs = MORE_LOGS / name
    assert_read_as_expected(work, json.loads((MORE_LOGS / "expected.json").read_text())[name])


@pytest.mark.skipif(not MORE_LOGS.is_dir(), reason="the public robot logs are not present")
@pytest.mark.parametrize(
    "name", ["lerobot2-g1-av1", "lerobot2-gr00t-sim", "rlds-octo-bridge", "robonet-mp4-in-hdf5"]
)
def test_the_cameras_are_as_expected(work, name):
    expected = json.loads((MORE_LOGS / "expected.json").read_text())[name]
    work.logs = MORE_LOGS / name
    assert_read_as_expected(work, expected)
    store, ids = work.store, work.column("id")
    images = {field for field, (_, shape) in store.fields.items() if len(shape) == 3}
    assert len(images) == len(expected["cameras"])
    for key, camera in expected["cameras"].items():
        [field] = [field for field in images if key in field]
        assert store.fields[field] == ("uint8", tuple(camera["shape"]))
        wanted = {"first_mean": (ids[0], field, 0), "last_mean": (ids[-1], field, -1)}
        if "last_step_mean" in camera:
            wanted["last_step_mean"] = wanted["last_mean"]
            wanted["last_mean"] = ids[-1], f"next_{field}", -1
        for mean, (episode, column, step) in wanted.items():
            frame = np.asarray(store.read(episode, [column])[column][step])
            assert frame.mean((0, 1)).tolist() == pytest.approx(camera[mean], abs=1.5)


@pytest.mark.skipif(not MORE_LOGS.is_dir(), reason="the public logs are not present")
@pytest.mark.parametrize("name", ["bark-joblib", "overcooked-dataframe"])
def test_joblib_and_pandas_logs_follow_their_documented_recipes(work, name):
    expected = json.loads((MORE_LOGS / "expected.json").read_text())[name]
    file = expected["source"]["paths"][0].rpartition("/")[2]
    [recipe] = [text for text in blocks(ROOT / "docs/recipes.md", "toml") if file in text]
    work.logs = MORE_LOGS / name
    assert_read_as_expected(work, expected, recipe)
