import numpy as np
import pytest

from tests.logs.cutting.test_absorbing import dac
from tests.support import assert_identical, episode, episodes, flat


def test_drop_rename_and_cast(work):
    log = flat(episodes(3), twin=True) | {
        "debug": {"a": np.ones(3), "b": np.ones(3)},
        "v": np.arange(3.0),
    }
    recipe = """
        [fields]
        drop = ["debug", "reward", "typo*"]
        rename = { observation = "observation.state", v = "value" }
        cast = { observation = "float16", value = "uint8" }
    """
    [found] = work.read(log, recipe)
    assert sorted(found) == ["action", "observation.state", "terminated", "truncated", "value"]
    assert_identical(found["value"], np.uint8([0, 1, 2]))
    [following] = work.store.read(0, ["next_observation"]).values()
    assert_identical(following, np.float16(log["next_observations"]))
    assert "names no key with 'typo*'" in work.warnings


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ('fields.cast.observation = "int64"', "holds 0.5, which int64 cannot"),
        ('fields.rename.reward = "action"', "a name that is taken"),
        ("cut.strip_indicator = true", "no indicator"),
        ('trim = { start = true, field = "speed" }', "no such field"),
    ],
)
def test_a_recipe_that_would_spoil_data_is_refused(work, recipe, words):
    assert words in work.refusal(episodes(3), recipe)


def test_a_key_can_be_denied_its_role(work):
    [found] = work.read({"obs": np.ones(4), "done": np.array([0, 1, 0, 1])}, "roles.done = false")
    assert found["done"].tolist() == [0, 1, 0, 1]


def test_max_length(work):
    work.read([{**episode(0, 7), "seed": 5}], "cut.max_length = 3")
    assert work.column("length") == [3, 3, 1]
    assert work.column("ending") == ["truncated", "truncated", "terminated"]
    assert work.column("meta.seed") == [5] * 3
    assert work.store.read(0, ["next_observation"])["next_observation"][-1, 0] == 3.5


@pytest.mark.parametrize(
    ("recipe", "kept", "ending"),
    [
        ("start = true", [2, 3, 4, 5, 6], "terminated"),
        ("end = true", [0, 1, 2, 3, 4], "truncated"),
        ("start = true\nend = true\ntolerance = 0.2", [2], "truncated"),
        ('start = true\nend = true\nfield = "position"\nidle = "still"', [1, 2, 3], "truncated"),
    ],
)
def test_idle_ends_are_trimmed_and_the_middle_never(work, recipe, kept, ending):
    one = {**episode(0, 7), "actions": np.array([0, 0, 1, 0, 0.1, 0, 0])}
    one["position"] = np.uint8([9, 9, 5, 3, 3, 3, 3])
    still = {**episode(1, 2), "actions": np.zeros(2), "position": np.uint8([1, 1])}
    [found] = work.read([one, still], f"[trim]\n{recipe}")
    assert (-found["observation"][:, 1]).tolist() == kept
    assert work.column("ending") == [ending]
    assert work.summary["rows"]["trimmed"] == 7 - len(kept)
    assert work.summary["quarantine"][0]["expected"] == "a step that is not idle"


def test_stripping_the_indicator_invents_no_final_state(work):
    found = work.read(dac(), "cut.strip_indicator = true")
    assert [one["observation"].shape for one in found] == [(3, 2), (5, 2), (2, 2), (5, 2)]
    finals = [work.store.read(n, ["next_observation"])["next_observation"][-1] for n in range(2)]
    assert [final.tolist() for final in finals] == [[None, None], [1005.5, -1005]]


@pytest.mark.parametrize("order", [1, -1])
def test_a_field_s_own_setting_wins_over_its_group_s(work, order):
    log = {"obs": {"rgb": np.uint8([1, 2]), "arm": {"q": [0.5, 1], "v": [2.5, 3]}}, "act": [0, 1]}
    log["info"] = {"a": [1, 2], "b": [3, 4]}
    lines = [
        'cast.observation = "float32"',
        'cast."observation.arm" = "float16"',
        'cast."observation.rgb" = "uint8"',
        'cast."observation.arm.v" = "float64"',
        'rename.info = "extra"',
        'rename."info.b" = "best"',
    ]
    [found] = work.read(log, "\n".join(["[fields]", *lines[::order]]))
    dtypes = [found[f"observation.{name}"].dtype for name in ("rgb", "arm.q", "arm.v")]
    assert dtypes == [np.uint8, np.float16, np.float64]
    assert (found["extra.a"].tolist(), found["best"].tolist()) == ([1, 2], [3, 4])
