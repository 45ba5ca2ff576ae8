"""What a derivation commits, and how that fares through a store's later life."""

import json
import sys

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import rollstore
from rollstore import upkeep
from rollstore.cli.app import app
from rollstore.storage.overview import overview
from rollstore.storage.parts import writer as part_writing
from rollstore.upkeep.derivation import publishing
from tests.support import episode, episodes, flip_bit
from tests.upkeep.derivation import functions
from tests.upkeep.derivation.functions import assert_relabelled, contents, relabel, value


def manifest(work):
    return json.loads(max(work.path.glob("versions/*.json")).read_text())


def parts(work):
    return set(work.path.glob("parts/*"))


def assert_whole(work):
    upkeep.gc(work.path, grace=0)
    assert upkeep.verify(work.path)["problems"] == []


def test_it_is_one_version_that_writes_only_the_new_columns(work):
    work.read(episodes(3, 1, 4))
    before, old_parts = work.store, parts(work)
    summary = upkeep.derive(work.path, relabel, name="reward-v1")
    [warning] = summary.pop("warnings")
    assert "format 2" in warning
    assert summary == {
        "version": 2,
        "committed": True,
        "name": "reward-v1",
        "episodes": 3,
        "waiting": 0,
    }
    assert_relabelled(work.store)
    kept = ["id", "length", "ending", "split", "source", "digest"]
    assert work.store.episodes.select(kept) == before.episodes.select(kept)
    assert work.store.fields == before.fields
    assert before.read(0)["reward"].tolist() == [1, 1, 1]

    [layer] = parts(work) - old_parts
    data = zarr.open_group(layer, mode="r")["data"]
    assert list(data) == ["reward"]
    assert data["reward"][:4].tolist() == [-1, -2, -3, -1001]
    assert upkeep.versions(work.path)[-1]["operation"] == "derive reward-v1"
    assert upkeep.diff(work.path, 1)["derived"] == [0, 1, 2]
    assert upkeep.derive(work.path, value, name="value-v1")["warnings"] == []


def test_a_second_run_computes_only_the_episodes_that_wait(work):
    work.read([episode(0, 3), episode(1, 2), episode(2, 2, ending=None)])
    upkeep.exclude(work.path, [1], reason="bad")
    seen = []

    def watched(episode):
        seen.append(episode["id"])
        return relabel(episode)

    upkeep.derive(work.path, watched, name="r")
    assert not upkeep.derive(work.path, watched, name="r")["committed"]
    assert (seen, overview(work.store)["waiting"]) == ([0, 2], {"r": 0})

    work.read([episode(0, 3), episode(1, 2), episode(2, 5), episode(3, 2)])
    assert work.summary["episodes"]["replaced"] == 1
    upkeep.restore(work.path, [1])
    assert work.column("derived.r") == [True, False, False, False]
    assert "r (3 waiting)" in CliRunner().invoke(app, ["info", str(work.path)]).stdout
    version = work.store.version
    assert upkeep.derive(work.path, watched, name="r")["episodes"] == 3
    assert sorted(seen[2:]) == upkeep.diff(work.path, version)["derived"] == [1, 3, 4]
    assert_relabelled(work.store)
    assert_whole(work)


def test_only_a_layer_raises_the_format_and_a_rollback_lowers_it(work):
    work.read(episodes(2, 3))
    old_parts = parts(work)
    summary = upkeep.derive(work.path, lambda e: {"long": len(e["action"]) > 2}, name="long")
    assert (summary["warnings"], parts(work), work.column("meta.long")) == (
        [],
        old_parts,
        [False, True],
    )
    assert (manifest(work)["format_version"], "derivations" in manifest(work)) == (1, False)
    before = contents(work.store)

    upkeep.derive(work.path, relabel, name="r")
    with rollstore.writer(work.path) as writer:
        writer.add(rollstore.open(work.path, 1).read(0) | {"action": np.array([7, 8])})
    assert manifest(work)["format_version"] == 2
    assert overview(work.store)["waiting"] == {"long": 1, "r": 1}
    upkeep.rollback(work.path, 2)
    assert (manifest(work)["format_version"], contents(work.store)) == (1, before)

    upkeep.derive(work.path, lambda e: relabel(e) | {"reward": e["action"]}, name="r")
    assert upkeep.diff(work.path, 3)["derived"] == [0, 1]
    upkeep.rollback(work.path, 3)
    assert manifest(work)["format_version"] == 2
    assert_whole(work)
    assert_relabelled(work.store)


def test_logs_that_are_read_again_are_known_and_a_kept_copy_has_the_logged_values(work):
    work.read(episodes(2, 3), recipe='duplicates = "keep"')
    upkeep.derive(work.path, relabel, name="r")
    before, old_parts = contents(work.store), parts(work)
    work.read(episodes(2, 3, 2)[:2], name="log.pkl")
    assert contents(work.store) == before
    work.read(episodes(2), name="copy.pkl")
    assert (work.store.read(2)["reward"].tolist(), parts(work)) == ([1, 1], old_parts)
    assert (work.column("derived.r"), work.column("return")[2]) == ([True, True, False], 2)


def test_copies_that_share_their_rows_can_get_different_values(work):
    work.read(episodes(2) * 4, recipe='duplicates = "keep"')
    upkeep.derive(work.path, lambda e: {"odd": [e["id"] % 2] * 2}, name="odd")
    assert [work.store.read(i)["odd"][0] for i in range(4)] == [0, 1, 0, 1]
    assert len(parts(work)) == 3


@pytest.mark.parametrize("part_bytes", [1 << 30, 200])
def test_compaction_merges_layers_and_keeps_the_logged_values_apart(work, monkeypatch, part_bytes):
    monkeypatch.setattr(part_writing, "PART_BYTES", part_bytes)
    for number in range(4):
        work.read(episodes(2, 3, first=2 * number), name=f"{number}.pkl")
    upkeep.exclude(work.path, [2])
    upkeep.derive(work.path, relabel, name="r")
    upkeep.derive(work.path, value, name="v")
    upkeep.restore(work.path, [2])
    before = contents(work.store)
    assert upkeep.compact(work.path)["committed"]
    assert_whole(work)
    assert contents(work.store) == before
    if part_bytes > 200:
        assert (len(parts(work)), upkeep.compact(work.path)["committed"]) == (4, False)
    upkeep.derive(work.path, lambda e: {"reward": e["logged.reward"]}, name="undo")
    assert work.column("return") == [(n + 1) * (2 + n % 2) for n in range(8)]


def test_parts_go_when_no_layer_over_them_is_used(work):
    work.read(episodes(2))
    upkeep.derive(work.path, relabel, name="r")
    with rollstore.writer(work.path, max_episodes=1) as writer:
        writer.add(work.store.read(0))
    assert_whole(work)
    assert (len(parts(work)), overview(work.store)["waiting"]) == (1, {"r": 1})


def test_damage_to_a_layer_or_under_it_is_named(work):
    work.read(episodes(30))
    upkeep.derive(work.path, relabel, name="r")
    shards = list(work.path.glob("parts/*/data/reward/c.0"))
    assert len(shards) == 2
    for path in shards:
        flip_bit(path, 3)
        [problem] = upkeep.verify(work.path)["problems"]
        assert problem["object"] == str(path.relative_to(work.path))
        flip_bit(path, 3)


def test_an_export_has_the_derived_values_and_never_a_mix(work):
    work.read(episodes(2, 3))
    upkeep.derive(work.path, relabel, name="r")
    rollstore.export(work.path, work.folder / "a.npz", format="npz")
    with np.load(work.folder / "a.npz") as log:
        assert log["rewards"].tolist() == (-log["actions"]).tolist()
    work.read(episodes(2, first=5), name="more.pkl")
    with pytest.raises(rollstore.RollstoreError, match="has not yet run on 1 of these 3"):
        rollstore.export(work.path, work.folder / "b.npz", format="npz")
    assert "reward" in rollstore.report(work.path, work.folder / "r.html").read_text()


def test_a_function_sees_what_the_derivations_before_it_gave_whatever_the_order_of_runs(work):
    def doubled(episode):
        return {"reward": 2 * episode["reward"]}

    def constant(episode):
        return {"reward": 0 * episode["logged.reward"] + 9}

    steps = {"doubled": doubled, "value": value, "constant": constant}
    work.read(episodes(2))
    for name, function in steps.items():
        upkeep.derive(work.path, function, name=name)
    work.read(episodes(2, first=1), name="more.pkl")
    with pytest.raises(rollstore.RollstoreError, match=r"episode 1.*derivation 'doubled'"):
        upkeep.derive(work.path, value, name="value")
    for name in ("constant", "doubled", "value"):
        upkeep.derive(work.path, steps[name], name=name)
    for _ in range(2):
        assert work.column("return") == [18, 18]
        assert [work.store.read(i)["reward"].tolist() for i in (0, 1)] == [[9, 9]] * 2
        assert [work.store.read(i)["value"].tolist() for i in (0, 1)] == [[4, 2], [8, 4]]
        upkeep.compact(work.path)
    assert len(work.store._snapshot.parts) == 4


def racing(monkeypatch, rival):
    """Run `rival` once the layers are written, just before they would be published."""
    real = publishing._change

    def late(*arguments):
        monkeypatch.setattr(publishing, "_change", real)
        change = real(*arguments)
        rival()
        return change

    monkeypatch.setattr(publishing, "_change", late)


@pytest.mark.parametrize("rival", ["ingest", "compact", "other", "same", "exclude"])
def test_a_lost_race_keeps_both_changes_and_calls_nothing_twice(work, monkeypatch, rival):
    work.read(episodes(2), name="a.pkl")
    work.read([episode(1, 2, ending=None)], name="b.pkl")
    rivals = {
        "ingest": lambda: work.read([episode(1, 4)], name="b.pkl"),
        "compact": lambda: (upkeep.compact(work.path), upkeep.gc(work.path, grace=0)),
        "other": lambda: upkeep.derive(work.path, lambda e: {"x": e["action"]}, name="x"),
        "same": lambda: upkeep.derive(work.path, relabel, name="r"),
        "exclude": lambda: upkeep.exclude(work.path, [1]),
    }
    racing(monkeypatch, rivals[rival])
    seen = []
    summary = upkeep.derive(work.path, lambda e: seen.append(e["id"]) or relabel(e), name="r")
    expected = {"ingest": (1, 1), "same": (0, 0)}.get(rival, (2, 0))
    assert (seen, (summary["episodes"], summary["waiting"])) == ([0, 1], expected)
    assert_whole(work)
    assert len(parts(work)) == len(work.store._snapshot.parts)
    assert_relabelled(work.store.select(where=work.store.episodes["derived.r"]))
    assert ("x" in work.store.fields, len(work.store)) == (
        rival == "other",
        2 - (rival == "exclude"),
    )


def test_results_from_rewards_that_a_rival_has_replaced_are_refused(work, monkeypatch):
    work.read(episodes(2))
    racing(monkeypatch, lambda: upkeep.derive(work.path, relabel, name="r"))
    with pytest.raises(rollstore.RollstoreError, match="Another run changed 'reward'"):
        upkeep.derive(work.path, value, name="v")
    assert len(parts(work)) == 2
    upkeep.derive(work.path, value, name="v")
    assert work.store.read(0)["value"].tolist() == [-3, -2]


def test_a_compaction_that_loses_to_a_derivation_does_not_undo_it(work, monkeypatch):
    for number in range(2):
        work.read(episodes(2, first=number), name=f"{number}.pkl")
    real = upkeep.compaction.commit

    def late(*arguments):
        upkeep.derive(work.path, relabel, name="r")
        return real(*arguments)

    monkeypatch.setattr(upkeep.compaction, "commit", late)
    upkeep.compact(work.path)
    assert_whole(work)
    assert_relabelled(work.store)


def test_the_command_imports_the_function_and_nothing_else_ever_does(work, monkeypatch):
    work.read(episodes(2, 3))
    (work.folder / "my_rewards.py").write_text(f"from {functions.__name__} import relabel")
    monkeypatch.chdir(work.folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    command = ["derive", "store", "my_rewards:relabel", "--name", "r", "--direct"]
    text = CliRunner().invoke(app, command).stdout
    assert "Committed version 2, with 'r' derived for 2 episodes." in text
    assert "Warning: Derived fields have raised the store to format 2" in text
    del sys.modules["my_rewards"]
    work.read(episodes(2, first=4), name="more.pkl")
    assert "my_rewards" not in sys.modules
    assert not any(b"my_rewards" in path.read_bytes() for path in work.path.glob("versions/*"))
    assert json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)["episodes"] == 1
    assert CliRunner().invoke(app, [*command, "--workers", "2"]).exit_code == 2


STEPS = ["add", "relabel", "value", "exclude", "restore", "compact", "rollback"]


@settings(max_examples=20)
@given(st.lists(st.sampled_from(STEPS), min_size=4, max_size=9))
def test_any_history_serves_each_episode_as_its_derivations_left_it(fresh, steps):
    work = fresh()
    work.read(episodes(2, 3))
    upkeep.derive(work.path, relabel, name="r")
    for number, step in enumerate(steps, 2):
        if step == "add":
            work.read(episodes(1 + number % 3, first=number), name=f"{number}.pkl")
        elif step in ("relabel", "value"):
            upkeep.derive(work.path, relabel, name="r")
            if step == "value":
                upkeep.derive(work.path, value, name="v")
        elif step in ("exclude", "restore"):
            getattr(upkeep, step)(work.path, [1])
        elif step == "compact":
            upkeep.compact(work.path)
        else:
            upkeep.rollback(work.path, max(work.store.version - 2, 1))
    assert_whole(work)
    for row, found in contents(work.store).values():
        action = np.array(found["action"])
        reward = -action if row.get("derived.r") else action // 1000 + 1
        assert (found["reward"], row["return"]) == (reward.tolist(), reward.sum())
        expected = value({"reward": -action})["value"].tolist() if row.get("derived.v") else None
        assert found.get("value") == expected
