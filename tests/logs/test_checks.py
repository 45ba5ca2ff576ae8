import numpy as np
import pytest

import rollstore
from tests.support import episode, episodes, flat


@pytest.mark.parametrize(
    ("key", "row", "value", "field", "found"),
    [
        ("rewards", 2, np.nan, "reward", "NaN at step 2"),
        ("observations", 0, np.inf, "observation", "infinity at step 0"),
        ("observations", 4, np.nan, "observation", "NaN after the last step"),
    ],
)
def test_a_bad_number_quarantines_only_its_episode(work, key, row, value, field, found):
    pieces = episodes(3, 4, 5)
    pieces[1][key][row] = value
    work.read(flat(pieces, twin=True))
    assert work.column("length") == [3, 5]
    entry = {"source": "log.pkl", "start": 3, "stop": 7, "check": "finite", "field": field}
    entry |= {"expected": "finite numbers", "found": found}
    assert work.summary["quarantine"] == work.store.quarantine.to_pylist() == [entry]


def test_one_odd_first_file_does_not_set_the_schema(work):
    odd = episode(0, 50)
    work.save("a.pkl", [{**odd, "observations": np.float64(odd["observations"])}])
    work.save("b.pkl", episodes(2, 3, first=1))
    [entry] = work.ingest()["quarantine"]
    assert work.column("source") == ["b.pkl"] * 2
    assert (entry["check"], entry["field"]) == ("schema", "observation")
    assert (entry["expected"], entry["found"]) == ("float32 (2,)", "float64 (2,)")
    assert len(list((work.path / "parts").iterdir())) == 1


def test_an_existing_schema_holds_against_any_majority(work):
    work.read(episodes(2))
    work.save("more.npz", flat(episodes(3, 4, 5), without=["rewards"]))
    assert work.ingest()["episodes"]["quarantined"] == 3


def test_mending_a_source_clears_its_quarantine(work):
    work.read([episode(0, 2), {**episode(1, 3), "rewards": np.full(3, np.nan)}])
    work.read(episodes(2, 3))
    assert (len(work.store), len(work.store.quarantine)) == (2, 0)


def test_no_store_is_made_of_nothing_but_bad_episodes(work):
    with pytest.raises(rollstore.IngestError, match="NaN at step 0"):
        work.read([{**episode(1, 3), "rewards": np.full(3, np.nan)}])
    assert not (work.path / "versions").exists()


def test_bounds_on_length_and_value(work):
    recipe = "[bounds]\nlength = { min = 2 }\nreward = { min = 0, max = 2.5 }"
    work.read(episodes(3, 1, 4), recipe)
    found = [(entry["check"], entry["found"]) for entry in work.summary["quarantine"]]
    assert found == [("length", "1 steps"), ("bounds", "3.0 at step 0")]


def test_time_that_runs_backwards(work):
    stamps = np.array([5, 6, 7, 1, 3, 2, 4], np.uint32)
    work.read(flat(episodes(3, 4)) | {"timestamp": stamps})
    assert work.column("length") == [3]
    assert work.summary["quarantine"][0]["found"] == "2 after 3 at step 2"


@pytest.mark.parametrize("action", [np.array([0, 2]), np.eye(3)[[0, 2]]])
@pytest.mark.parametrize("forbidden", [1, 2])
def test_an_action_that_its_mask_forbids(work, action, forbidden):
    mask = np.ones((2, 3))
    mask[1, forbidden] = 0
    work.read({"obs": np.ones((2, 5)), "action": action, "action_mask": mask})
    assert ("'action_mask' forbids" in work.warnings) == (forbidden == 2)


def test_a_constant_field(work):
    work.read(flat(episodes(60, 60)) | {"gripper": np.zeros((120, 2))})
    assert [w for w in work.summary["warnings"] if "same value" in w] == [
        "log.pkl: 'gripper' has the same value at every step."
    ]


@pytest.mark.parametrize(
    ("level", "stored", "warned"), [("off", 2, False), ("warn", 2, True), ("quarantine", 1, False)]
)
@pytest.mark.parametrize("check", ["finite", "unfinished"])
def test_the_recipe_sets_each_level(fresh, check, level, stored, warned):
    bad = (
        episode(1, 3, None)
        if check == "unfinished"
        else {**episode(1, 3), "rewards": np.full(3, np.inf)}
    )
    log, work = [episode(0, 2), bad], fresh()
    assert len(work.read(log, f'checks.{check} = "{level}"')) == stored
    assert (check in work.warnings) == warned
    assert f"checks.{check}" in fresh().refusal(log, f'checks.{check} = "refuse"')


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ('checks.finit = "off"', "Did you mean 'finite'"),
        ('checks.schema = "off"', "no level for checks.schema"),
        ('read.layout = "episode"', "Did you mean 'episodes'"),
    ],
)
def test_unknown_names_in_a_recipe(work, recipe, words):
    with pytest.raises(rollstore.RollstoreError, match=words):
        work.read(episodes(2), recipe)


def test_the_recipe_sets_the_level_of_a_check_on_a_whole_source(fresh):
    log, work = flat(episodes(3)) | {"odd": {1, 2}}, fresh()
    work.read(log, 'checks.not_stored = "off"\nchecks.empty_split = "off"')
    assert work.summary["warnings"] == []
    assert "'odd' was not stored" in fresh().refusal(log, 'checks.not_stored = "refuse"')


STEPS = np.arange(60)
JITTER = np.random.default_rng(0).normal(0, 0.1, 60)


@pytest.mark.parametrize(
    ("stamps", "found"),
    [
        (np.float32(STEPS / 30), None),
        (STEPS + JITTER, None),
        (STEPS // 10, None),
        (np.random.default_rng(0).exponential(size=60).cumsum(), None),
        (np.full(60, np.nan), None),
        (STEPS + (STEPS >= 7), "a gap of 2 before step 7, not 1"),
        (np.uint64(STEPS + 9 * (STEPS >= 59))[:, None], "a gap of 10 before step 59"),
        (STEPS + JITTER + 30 * (STEPS >= 7), "before step 7"),
        (np.minimum(STEPS, 10), "a stall from step 10 to step 59"),
        (STEPS - np.clip(STEPS - 5, 0, 3), "a stall from step 5 to step 8"),
    ],
)
def test_a_gap_or_a_stall_in_time(work, stamps, found):
    slower = np.arange(9).astype(stamps.dtype).reshape(9, *stamps.shape[1:]) * 100
    log = flat(episodes(9, 60)) | {"timestamp": np.concatenate([slower, stamps])}
    assert len(work.read(log)) == 2
    assert ("a gap or a stall" in work.warnings) == bool(found)
    entries = work.ingest('checks.time_gap = "quarantine"')["quarantine"]
    assert [found in entry["found"] for entry in entries] == ([True] if found else [])
