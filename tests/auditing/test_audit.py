"""Faults planted in demonstrations are found where they are, and clean data raises no alarm."""

import json
import shlex
import tracemalloc

import numpy as np
import pyarrow.compute as pc
import pytest
from typer.testing import CliRunner

import rollstore
from rollstore import upkeep
from rollstore.auditing import motion, signals, stretches
from rollstore.cli.app import app
from tests.auditing.demos import STEPS, demonstration, spoiled, store_of
from tests.support import ROOT, python


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    store_of(path := tmp_path_factory.mktemp("audit") / "my demos", spoiled())
    return path


def found_in(store, *keys):
    findings = rollstore.audit(store)["findings"]
    return sorted(tuple(each[key] for key in ("id", "check", *keys)) for each in findings)


def test_each_planted_fault_is_found_at_its_steps_and_nothing_else_is(planted):
    found = {each["id"]: each for each in reversed(rollstore.audit(planted)["findings"])}
    assert {key: (each["check"], each["field"]) for key, each in found.items()} == {
        3: ("frozen", "observation.top"),
        11: ("blank", "observation.wrist"),
        20: ("jerk", "action"),
        34: ("stuck", "action"),
        47: ("spike", "action"),
    }
    assert [found[each]["steps"] for each in (3, 11, 47)] == [[41, 100], [0, 100], [62, 63]]
    assert found[20]["steps"] == pytest.approx([30, 70], abs=3)
    assert (found[34]["entries"], found[47]["entries"]) == ([6], [2])
    assert found[34]["detail"] == "action[6] stays at 0 from step 0 to 99. It usually moves by 1."


def test_findings_are_worst_first_and_one_fault_is_told_once(planted):
    findings = rollstore.audit(planted)["findings"]
    assert [each["score"] for each in findings] == sorted(each["score"] for each in findings)[::-1]
    assert len(findings) == 5


def test_the_norms_of_a_sample_judge_the_rest_in_small_blocks(planted, monkeypatch):
    whole = found_in(planted, "steps")
    monkeypatch.setattr(motion, "_SAMPLE", 25)
    monkeypatch.setattr(signals, "_BLOCK_VALUES", 1000)
    assert [each[:2] for each in found_in(planted)] == [each[:2] for each in whole]


@pytest.mark.parametrize("kind", ["smooth", "choices", "bang-bang", "flicker", "huge", "short"])
def test_clean_data_raises_no_alarm(tmp_path, kind):
    rng, demos = np.random.default_rng(0), []
    for seed in range(60):
        demo = demonstration(seed, 1 + seed % 3 if kind == "short" else 80 + seed, cameras=False)
        steps = len(demo["action"])
        if kind == "choices":
            demo["action"] = rng.choice(18, steps, p=[0.83, *[0.01] * 17])
        if kind == "bang-bang":
            demo["action"] = rng.normal(0, 3, (steps, 4)).clip(-1, 1)
        if kind == "flicker" and seed == 7:
            demo["action"][5, 6] = 1
        if kind == "huge":
            demo["observation"]["state"] = demo["observation"]["state"].astype("f8") + 1e12
        demos.append(demo | {"reward": np.ones(steps) / steps})
    outcome = rollstore.audit(store_of(tmp_path, demos))
    assert outcome["findings"] == []
    unjudged = ["of 60 episodes were not judged" in each for each in outcome["warnings"]]
    assert unjudged == [True] * (kind == "short")


def test_an_arm_at_rest_is_idle_and_its_cameras_are_not_blamed(tmp_path):
    demos = [demonstration(seed) for seed in range(12)]
    for rows in (demos[5]["action"], *demos[5]["observation"].values()):
        rows[20:70] = rows[20]
    assert found_in(store_of(tmp_path, demos), "field", "steps") == [
        (5, "idle", "action", [21, 70]),
        (5, "idle", "observation.state", [21, 70]),
    ]


def test_a_frozen_camera_stands_out_among_arms_that_rest_for_longer(tmp_path):
    demos = [demonstration(seed) for seed in range(12)]
    for number, demo in enumerate(demos):
        for rows in (demo["action"], *demo["observation"].values()):
            rows[: 10 + 3 * number] = rows[10 + 3 * number]
    demos[1]["observation"]["top"][70:] = demos[1]["observation"]["top"][70]
    assert found_in(store_of(tmp_path, demos), "steps") == [(1, "frozen", [71, 100])]


def test_a_camera_that_is_slower_than_the_steps_can_still_be_seen_to_freeze(tmp_path):
    demos = [demonstration(seed, 99) for seed in range(8)]
    for demo in demos:
        demo["observation"]["top"] = demo["observation"]["top"][::3].repeat(3, axis=0)
    demos[1]["observation"]["top"][30:] = demos[1]["observation"]["top"][30]
    assert found_in(store_of(tmp_path, demos), "steps") == [(1, "frozen", [31, 99])]


def test_a_sensor_that_dies_part_way_is_stuck_from_there(tmp_path):
    demos = [demonstration(seed, cameras=False) for seed in range(12)]
    demos[2]["observation"]["state"][55:, 4] = 0
    assert found_in(store_of(tmp_path, demos), "steps", "entries") == [(2, "stuck", [55, 100], [4])]


def test_odd_lengths_and_returns_stand_out_either_way(tmp_path):
    lengths = [100] * 20 + [7, 300]
    demos = [demonstration(seed, steps, cameras=False) for seed, steps in enumerate(lengths)]
    for demo, total in zip(demos, [-40, 60, *np.linspace(9, 11, 20)], strict=True):
        demo["reward"][:] = total / len(demo["reward"])
    expected = [(0, "return"), (1, "return"), (20, "length"), (21, "length")]
    assert found_in(store_of(tmp_path, demos)) == expected


def test_a_camera_that_fails_often_is_still_found_and_one_that_always_does_is_warned_of(tmp_path):
    demos = [demonstration(seed, 20) for seed in range(10)]
    for number, demo in enumerate(demos):
        demo["observation"]["top"][:] = [0, 135, 0]
        demo["observation"]["wrist"][: 20 * (number < 4)] = [0, 135, 0]
    store = store_of(tmp_path, demos)
    assert found_in(store, "field") == [(n, "blank", "observation.wrist") for n in range(4)]
    [warning] = rollstore.audit(store)["warnings"]
    assert warning.startswith("observation.top is blank in most episodes")


def test_near_duplicates_count_only_across_splits_and_one_of_them_is_excluded(work):
    demos = [demonstration(seed, cameras=False) | {"part": "a"} for seed in range(20)]
    noise = np.random.default_rng(0).normal(0, 0.004, (STEPS, 7)).astype("f4")
    again = [each | {"action": each["action"] + noise} for each in (demos[4], demos[9])]
    work.save("a.pkl", [*demos, again[0]])
    work.save("b.pkl", [again[1], demonstration(99, cameras=False)])
    work.ingest('split.fixed = "train"\n[[sources]]\nmatch = "b.pkl"\nsplit.fixed = "val"')
    assert found_in(work.path, "twin") == [(9, "duplicate", 21), (21, "duplicate", 9)]
    text = CliRunner().invoke(app, ["audit", str(work.path)]).stdout
    assert text.endswith("store 21 --reason audit\n")


def test_one_long_episode_is_compared_with_itself_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(stretches, "_LONGEST", 1000)
    monkeypatch.setattr(signals, "_BLOCK_VALUES", 10_000)
    demo = demonstration(0, 200_000, cameras=False)
    demo["action"][123_456, 1] += 4
    store = store_of(tmp_path, [demo])
    assert found_in(store, "steps") == [(0, "spike", [123_456, 123_457])]
    tracemalloc.start()
    rollstore.audit(store)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < demo["action"].nbytes / 2


def test_too_few_episodes_are_said_to_be_too_few(planted):
    for ids in ([], [3, 11]):
        outcome = rollstore.audit(rollstore.open(planted).select(ids=ids))
        assert (outcome["findings"], outcome["episodes"]) == ([], len(ids))
        assert "needs at least 3" in outcome["warnings"][0]


def test_a_field_that_waits_for_its_derivation_is_left_out_with_a_warning(tmp_path):
    demos = [demonstration(seed, cameras=False) for seed in range(6)]
    store_of(tmp_path, demos[:3])
    upkeep.derive(tmp_path, lambda episode: {"action": 2 * episode["action"]}, name="twice")
    [warning] = rollstore.audit(store_of(tmp_path, demos[3:]))["warnings"]
    assert warning.startswith("action was left out. 'action' comes from the derivation 'twice'")


def test_logged_returns_are_not_compared_with_derived_ones(tmp_path):
    demos = [demonstration(seed, cameras=False) for seed in range(12)]
    store_of(tmp_path, demos[:11])
    upkeep.derive(tmp_path, lambda episode: {"reward": episode["reward"] - 1}, name="cost")
    outcome = rollstore.audit(store_of(tmp_path, demos[11:]))
    assert outcome["findings"] == []
    assert outcome["warnings"][0].startswith("Returns were left out. 'reward' comes from")


def test_a_value_that_is_not_finite_is_told_as_it_is(tmp_path):
    demos = [demonstration(seed, cameras=False) for seed in range(12)]
    for demo in demos:
        demo["action"] += 3
    demos[4]["action"][50, 1] = np.inf
    demos[6]["observation"]["state"][20:, 2] = np.nan
    (recipe := tmp_path / "recipe.toml").write_text('checks.finite = "off"')
    assert [each[2] for each in found_in(store_of(tmp_path / "s", demos, recipe), "detail")] == [
        "action[1] is inf at step 50.",
        "observation.state[2] stays at nan from step 20 to 99, far longer than usual.",
    ]


def test_depth_that_is_the_largest_float_where_nothing_is_in_range_is_still_judged(tmp_path):
    demos = [demonstration(seed) for seed in range(12)]
    for number, demo in enumerate(demos):
        depth = demo["observation"]["depth"] = demo["observation"]["top"][..., :1].astype("f4")
        depth[:, 0, : 2 * (number > 1)] = np.finfo("f4").max
    demos[5]["observation"]["depth"][:] = 0
    assert found_in(store_of(tmp_path, demos), "field") == [(5, "blank", "observation.depth")]


def test_agents_that_join_or_leave_are_judged_only_while_they_are_alive(tmp_path):
    demos = []
    for seed in range(24):
        agents = [demonstration(seed + 100 * n, cameras=False)["action"] for n in range(12)]
        demos.append({"action": np.stack(agents, 1) + 3, "alive": np.ones((STEPS, 12), bool)})
    demos[2]["alive"][30:, 1:] = demos[5]["alive"][:98, 1] = demos[7]["alive"][:, 2] = False
    demos[5]["action"][40, 3, 2] += 3
    demos[7]["action"][:, 4, 0] = 1
    for demo in demos:
        demo["action"] *= demo["alive"][..., None]
    assert found_in(store_of(tmp_path, demos), "entries") == [
        (5, "spike", [23]),
        (7, "stuck", [28]),
    ]


def test_only_labels_change_the_store_and_the_last_line_excludes_the_findings(tmp_path):
    store_of(path := tmp_path / "my demos", spoiled())
    run = CliRunner().invoke
    text = run(app, ["audit", str(path)]).stdout
    assert text.startswith("5 of 50 episodes stand out.")
    assert "And 3 more" in run(app, ["audit", str(path), "--top", "2"]).stdout
    assert rollstore.open(path).version == 1

    outcome = json.loads(run(app, ["audit", str(path), "--label", "--json"]).stdout)
    assert (outcome["version"], outcome["labelled_version"]) == (1, 2)
    clean = rollstore.open(path).select(where=pc.field("meta.audit_score") == 0).episodes["id"]
    assert set(range(50)) - set(clean.to_pylist()) == {3, 11, 20, 34, 47}

    assert run(app, shlex.split(text.splitlines()[-1])[1:]).exit_code == 0
    assert rollstore.open(path).episodes["id"] == clean
    assert run(app, ["audit", str(path)]).stdout == "Nothing stands out among 45 episodes.\n"


@pytest.mark.skipif(not (ROOT.parent / "shared/logs").is_dir(), reason="no public logs")
def test_faults_planted_in_public_demonstrations_rank_at_the_top():
    script = ROOT / "benchmarks/audit_faults.py"
    lines = python(script, "--trials", "2", "dapg-door", "dp-pusht").stdout.splitlines()
    assert "0 of 176 flagged" in lines[3]
    _, planted, _, at_top = lines[-1].split()
    assert int(planted) >= 20
    assert int(at_top.rstrip("%")) >= 85
