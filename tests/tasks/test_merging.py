"""Stores as sources. Those in S3 and in the flow are tested beside the servers that they need."""

import json
import shutil
from collections import defaultdict

import numpy as np
import pytest

import rollstore
from rollstore import upkeep
from rollstore.storage.backends import open_backend
from rollstore.storage.snapshot import Snapshot
from tests.formats import leaky_store
from tests.formats.test_format_1 import SPLITS
from tests.support import (
    ROOT,
    assert_episodes,
    cli,
    episode,
    episodes,
    flat,
    flip_bit,
    rows,
    unflagged,
)

HALVES = "split.val = 0.5\n"


@pytest.fixture
def made(tmp_path, fresh):
    """Makes a store of this name from one log."""

    def make(name, log, recipe=None):
        (work := fresh()).path = tmp_path / name
        work.read(log, recipe)
        return work

    return make


def merge(work, *sources, recipe=None, **options):
    paths = [getattr(source, "path", source) for source in sources]
    work.summary = rollstore.ingest(paths, work.path, recipe=work.recipe(recipe), **options)
    counts = work.summary["rows"]
    assert counts["read"] == sum(counts.values()) - counts["read"]
    return {name: count for name, count in work.summary["episodes"].items() if count}


def refusal(work, source, recipe=None):
    with pytest.raises(rollstore.IngestError) as caught:
        merge(work, source, recipe=recipe)
    [found] = caught.value.summary["sources"]
    assert found["status"] == "refused"
    assert "a bug in rollstore" not in found["reason"]
    return found["reason"]


def exclusions(work):
    table = Snapshot.open(open_backend(work.path)).table("episodes")
    return {r["id"]: r["excluded"] for r in table.to_pylist() if r["excluded"] is not None}


def splits_by_recording(work, span=1000):
    """An episode's first action shows which recording it is from."""
    found, store = defaultdict(set), work.store
    for number, split in zip(work.column("id"), work.column("split"), strict=True):
        found[int(store.read(number)["action"][0]) // span].add(split)
    return dict(found)


def negated(episode):
    return {"reward": -episode["reward"], "worst": float(episode["reward"].max())}


def test_steps_finals_endings_and_meta_are_carried(work, made):
    first = [episode(0, 3), episode(1, 2, "truncated"), episode(2, 4, "unfinished")]
    a = made("a", [each | {"scene": f"room {i}"} for i, each in enumerate(first)])
    b = made("b", [episode(1, 2, "truncated"), episode(3, 2)])
    assert merge(work, a, b) == {"added": 4, "duplicate": 1}
    assert_episodes(work, [*first, episode(3, 2)])
    assert work.column("ending") == [*a.column("ending"), "terminated"]
    assert work.column("meta.scene") == ["room 0", "room 1", "room 2", None]
    assert work.column("source") == ["a", "a", "a", "b"]
    assert work.column("digest")[:3] == a.column("digest")
    shutil.rmtree(a.path)
    assert upkeep.verify(work.path)["problems"] == []


def test_episodes_with_other_fields_and_no_finals_keep_their_order(work, made):
    a = made("a", episodes(2))
    a.read(flat(episodes(3, first=1)) | {"note": np.array(["x", "yy", "é"])}, name="more.pkl")
    a.read(episodes(2, first=2), name="z.pkl")
    merge(work, a)
    assert work.column("digest") == a.column("digest")
    assert list(work.store.read(1)["note"]) == ["x", "yy", "é"]


def test_long_episodes_are_read_across_blocks(work, made, monkeypatch):
    a = made("a", episodes(40, 3, 25))
    monkeypatch.setattr("rollstore.logs.cutting.spans.BLOCK_BYTES", 64)
    merge(work, a)
    assert_episodes(work, episodes(40, 3, 25))


def test_a_store_and_logs_are_matched_with_each_other(work, made):
    whole = flat(episodes(3, 6))
    a = made("a", rows(whole, 0, 7))
    upkeep.label(a.path, {1: {"good": True}})
    work.save("longer.pkl", whole)
    merge(work, a, work.logs)
    assert (work.column("length"), work.column("meta.good")) == ([3, 6], [None, True])


def test_another_schema_is_quarantined_under_its_id(work, made):
    b = made("b", [episode(5, 2) | {"actions": np.ones((2, 3))}])
    assert merge(work, made("a", episodes(2, 3)), b) == {"added": 2, "quarantined": 1}
    [entry] = work.summary["quarantine"]
    assert (entry["source"], entry["check"]) == ("b", "schema")


def test_pieces_stay_one_recording(work, made):
    a = made("a", episodes(*[5] * 12), HALVES + "cut.max_length = 2")
    merge(work, a, recipe="cut.max_length = 1")
    assert splits_by_recording(work) == splits_by_recording(a)
    upkeep.exclude(work.path, [3])
    assert list(exclusions(work)) == [0, 1, 2, 3, 4]
    work.read(episodes(*[5] * 12), "split.salt = 'x'\ncut.max_length = 1\n" + HALVES)
    assert len(work.store) == 55
    assert {len(splits) for splits in splits_by_recording(work).values()} == {1}


def test_pieces_are_known_in_a_store_that_has_them_whole(work, made):
    a, b = made("a", episodes(5, 4), "cut.max_length = 2"), made("b", episodes(5, 4))
    merge(work, a, b)
    assert work.store.num_steps == 9


def test_a_log_with_no_boundaries_is_still_split_by_its_pieces(work, made):
    a = made("a", unflagged(episodes(40)), HALVES + "cut.max_length = 2")
    merge(work, a)
    assert work.column("split") == a.column("split")
    a.read(unflagged(episodes(46)))
    assert merge(work, a)["added"] == 3
    assert work.column("split") == a.column("split")


@pytest.mark.parametrize("recipe", [None, "cut.max_length = 2"])
def test_an_open_episode_grows_with_its_source(work, made, recipe):
    whole = flat(episodes(3, 7))
    merge(work, a := made("a", rows(whole, 0, 6), recipe))
    upkeep.label(work.path, {work.column("id")[-1]: {"good": True}})
    a.read(whole)
    merge(work, a)
    assert work.column("digest") == a.column("digest")
    assert work.column("meta.good").count(True) == 1


class TestSplits:
    @pytest.mark.parametrize("recipe", [None, "split = { val = 0.2, salt = 'x' }"])
    def test_they_are_kept_under_other_fractions(self, work, made, recipe):
        a = made("a", episodes(*[2] * 40), "split = { val = 0.3, test = 0.3 }")
        merge(work, a, recipe=recipe)
        assert work.column("split") == a.column("split")
        assert ("but a merge keeps splits" in work.warnings) == bool(recipe)
        upkeep.exclude(work.path, [0])
        work.read(episodes(2, first=50))
        assert work.column("split")[:-1] == a.column("split")[1:]

    def test_new_fractions_reach_them_later(self, work, made):
        merge(work, a := made("a", episodes(*[2] * 40), HALVES))
        merge(work, a, recipe="split.val = 0.0")
        assert set(work.column("split")) == {"train"}

    def test_a_group_stays_together_under_a_new_salt(self, work, made):
        log = [each | {"scene": i // 4} for i, each in enumerate(episodes(*[2] * 48))]
        merge(work, a := made("a", log, HALVES + "split.group = 'meta.scene'"))
        merge(work, a, recipe=HALVES + "split.salt = 'x'")
        assert work.column("split") != a.column("split")
        assert {len(splits) for splits in splits_by_recording(work, 4000).values()} == {1}

    @pytest.mark.parametrize("together", [True, False])
    def test_a_clash_is_reported_and_the_first_stays(self, work, made, together):
        a = made("a", episodes(2, 3), "split.fixed = 'val'")
        other_rewards = episode(1, 3) | {"rewards": np.full(3, 9.0)}
        b = made("b", [episode(0, 2), other_rewards, episode(2, 2)], "split.val = 0.0")
        if not together:
            merge(work, a)
        merge(work, a, b)
        assert splits_by_recording(work) == {0: {"val"}, 1: {"val"}, 2: {"train"}}
        assert "b: 2 recordings of its train split reached the store's val" in work.warnings
        assert "Exclude them" in work.warnings

    def test_none_moves_when_the_source_is_split_anew(self, work, made):
        merge(work, a := made("a", episodes(*[2] * 20), HALVES))
        before = work.column("split")
        a.ingest(HALVES + "split.salt = 'x'")
        merge(work, a)
        assert work.column("split") == before != a.column("split")
        assert "will stay there" in work.warnings

    def test_a_fixed_split_decides_anew_and_says_so(self, work, made):
        merge(work, made("a", episodes(2, 3)), recipe="split.fixed = 'test'")
        assert work.column("split") == ["test", "test"]
        assert "split.fixed gives 2 episodes of it another split" in work.warnings

    def test_groups_by_source_are_kept_under_the_same_recipe(self, work, made):
        a = made("a", episodes(2), recipe := HALVES + "split.group = 'source'")
        for number in range(1, 12):
            a.save(f"{number}.pkl", episodes(2, first=number))
        a.ingest()
        merge(work, a, recipe=recipe)
        assert work.column("split") == a.column("split")
        assert set(work.column("split")) == {"train", "val"}


class TestLabelsAndExclusions:
    @pytest.fixture
    def a(self, work, made):
        a = made("a", [each | {"score": 1} for each in episodes(2, 3, 4)])
        upkeep.label(a.path, {0: {"score": 5}, 2: {"score": None}})
        upkeep.exclude(a.path, [1], reason="fell")
        merge(work, a)
        return a

    def test_they_are_carried(self, work, a):
        assert (work.column("meta.score"), exclusions(work)) == ([5, None], {1: "fell"})
        upkeep.restore(work.path, [1])
        assert_episodes(work, episodes(2, 3, 4))

    def test_a_label_still_wins_over_a_log(self, work, a):
        for score in (2, 3):
            work.read([each | {"score": score} for each in episodes(2, 3, 4)])
        assert (work.column("meta.score"), exclusions(work)) == ([5, None], {1: "fell"})

    def test_no_change_makes_no_version(self, work, a):
        upkeep.tag(a.path, "seen")
        assert merge(work, a) == {}
        assert (work.summary["committed"], work.store.version) == (False, 1)

    def test_only_the_changes_arrive(self, work, a):
        a.read(episodes(5, first=3), name="more.pkl")
        upkeep.label(a.path, {0: {"score": 6}})
        upkeep.exclude(a.path, [2], reason="late")
        upkeep.restore(a.path, [1])
        assert merge(work, a)["added"] == 1
        assert (work.column("id"), work.column("meta.score")) == ([0, 1, 3], [6, 1, None])
        assert exclusions(work) == {2: "late"}
        assert "a:" not in work.warnings
        assert upkeep.diff(work.path, 1)["labelled"] == [0]

    @pytest.mark.parametrize("change", ["grow", "derive", "compact", "move", "cast", "cut"])
    def test_edits_made_here_are_not_undone(self, work, a, change):
        upkeep.label(work.path, {0: {"score": 7}})
        upkeep.restore(work.path, [1])
        if change in ("grow", "compact"):
            a.read([each | {"score": 1} for each in episodes(2, first=3)], name="more.pkl")
        if change == "compact":
            upkeep.compact(a.path)
        if change == "derive":
            upkeep.derive(a.path, negated, name="negated")
        if change == "move":
            a.path = a.path.rename(a.path.with_name("moved"))
        recipes = {"cast": "fields.cast.action = 'int32'", "cut": "cut.max_length = 1"}
        merge(work, a, recipe=recipes.get(change))
        assert work.summary["committed"]
        assert exclusions(work) == {}
        assert set(work.column("meta.score")) == {7, 1, None}

    def test_a_label_that_is_rolled_back_goes(self, work, a):
        upkeep.rollback(a.path, 1)
        merge(work, a)
        assert (work.column("meta.score"), exclusions(work)) == ([1, 1, 1], {})

    def test_a_new_label_replaces_one_given_here_with_a_warning(self, work, a):
        upkeep.label(work.path, {0: {"score": 7, "mine": True}})
        upkeep.label(a.path, {0: {"score": 6}})
        merge(work, a)
        assert (work.column("meta.score")[0], work.column("meta.mine")[0]) == (6, True)
        assert "a: its labels for 'score' replace other labels on 1 episode" in work.warnings

    def test_labels_of_two_stores_are_joined(self, work, made):
        a, b = made("a", episodes(2, 3)), made("b", episodes(2, 3))
        upkeep.label(a.path, {0: {"x": 1, "y": 1}, 1: {"x": 1}})
        upkeep.label(b.path, {0: {"x": 2}, 1: {"x": 1}})
        merge(work, a, b)
        assert (work.column("meta.x"), work.column("meta.y")) == ([2, 1], [1, None])
        assert "b: its labels for 'x' replace other labels on 1 episode" in work.warnings

    def test_copies_have_labels_of_their_own(self, work, made):
        a = made("a", episodes(2) * 2)
        for copy in (1, 0):
            upkeep.label(a.path, {copy: {"seen": True}})
            merge(work, a)
            assert work.column("meta.seen") == a.column("meta.seen")

    def test_an_exclusion_covers_the_copy_that_is_here(self, work, made):
        work.read(episodes(2, 3))
        upkeep.exclude((a := made("a", episodes(2, 3))).path, [0], reason="fell")
        merge(work, a)
        assert exclusions(work) == {0: "fell"}

    def test_what_another_store_excludes_is_not_restored(self, work, made, a):
        upkeep.exclude((b := made("b", episodes(2, 3))).path, [1], reason="fell")
        merge(work, b)
        upkeep.restore(a.path, [1])
        merge(work, a)
        assert exclusions(work) == {1: "fell"}
        assert "(ids '1' here). To serve them, run `rollstore restore`" in work.warnings
        upkeep.restore(b.path, [1])
        merge(work, b)
        assert exclusions(work) == {}

    def test_a_merged_store_passes_them_on(self, work, a, fresh):
        merge(last := fresh(), work)
        assert (last.column("meta.score"), exclusions(last)) == ([5, None], {1: "fell"})

    def test_a_mirror_removes_what_the_source_has_lost(self, work, a):
        a.save("log.pkl", episodes(2, 3))
        a.ingest(mirror=True)
        merge(work, a)
        assert work.column("id") == [0, 2]
        assert merge(work, a, mirror=True) == {"removed": 1}


class TestDerived:
    @pytest.fixture
    def a(self, made):
        upkeep.derive((a := made("a", episodes(2, 3))).path, negated, name="negated")
        return a

    def test_values_arrive_as_logged(self, work, a):
        merge(work, a)
        assert (work.column("return"), work.column("meta.worst")) == ([-2, -6], [1, 2])
        assert "derived.negated" not in work.store.episodes.column_names
        assert work.store.read(1)["reward"].tolist() == [-2] * 3

    def test_they_replace_those_of_an_earlier_merge(self, work, a):
        merge(work, a)
        upkeep.derive(a.path, negated, name="again")
        assert merge(work, a) == {"replaced": 2}
        assert work.column("return") == [2, 6]

    def test_other_actions_make_new_recordings(self, work, a):
        upkeep.label(a.path, {0: {"good": True}})
        merge(work, a)
        upkeep.derive(a.path, lambda episode: {"action": -episode["action"]}, name="mirrored")
        assert merge(work, a) == {"added": 2}
        assert work.column("meta.good") == [True, None] * 2
        assert work.column("split") == a.column("split") * 2

    @pytest.mark.parametrize("function", [negated, lambda episode: {"one": 1}])
    def test_a_store_with_episodes_that_wait_is_refused(self, work, made, function):
        upkeep.derive((a := made("a", episodes(2))).path, function, name="v1")
        a.read(episodes(2, first=1), name="more.pkl")
        assert "1 episode of it. Run `rollstore derive` on it again" in refusal(work, a)
        upkeep.derive(a.path, function, name="v1")
        assert merge(work, a) == {"added": 2}

    def test_a_mix_with_logged_rewards_is_reported(self, work, made, a):
        merge(work, a)
        assert "mix" not in work.warnings
        merge(work, made("b", episodes(2, first=2)))
        assert "'reward' is from the derivation 'negated'" in work.warnings

    def test_an_excluded_episode_that_was_passed_over_can_follow(self, work, made):
        upkeep.exclude((a := made("a", episodes(2, 3))).path, [0])
        upkeep.derive(a.path, negated, name="negated")
        merge(work, a)
        assert "passed over 1 excluded episode" in work.warnings
        upkeep.restore(a.path, [0])
        upkeep.derive(a.path, negated, name="negated")
        merge(work, a)
        assert (sorted(work.column("return")), exclusions(work)) == ([-6, -2], {})


class TestRecipes:
    def test_fields_bounds_and_checks_take_effect(self, work, made):
        log = [each | {"speed": each["rewards"], "scene": 1} for each in episodes(2, 3, 4)]
        upkeep.label((a := made("a", log)).path, {1: {"note": "x"}})
        recipe = """
            fields = { drop = ["scene", "note"], rename.speed = "pace", cast.action = "int32" }
            bounds.length.min = 3
        """
        assert merge(work, a, recipe=recipe) == {"added": 2, "quarantined": 1}
        assert work.summary["quarantine"][0]["found"].endswith("in its episode 0")
        assert ("pace" in work.store.fields, work.store.fields["action"].dtype) == (True, "int32")
        assert not [name for name in work.store.episodes.column_names if "meta." in name]

    def test_duplicates_can_be_kept(self, work, made):
        a, b = made("a", episodes(2)), made("b", episodes(2))
        assert merge(work, a, b, recipe="duplicates = 'keep'") == {"added": 2}

    @pytest.mark.parametrize(
        "setting",
        [
            "read.layout = 'flat'",
            "roles.reward = false",
            "cut.time_limit = 2",
            "cut.strip_indicator = true",
            "trim.start = true",
            "checks.missing_final = 'refuse'",
            "limits.depth = 2",
            "limits.fields = 2",
            "limits.decoded_bytes = 2",
        ],
    )
    def test_a_setting_that_cannot_be_met_is_named(self, work, made, setting):
        assert setting.split()[0] in refusal(work, made("a", episodes(2)), setting)

    def test_a_setting_for_the_logs_alone_spares_the_store(self, work, made):
        work.save("log.pkl", episodes(2, first=1))
        recipe = "[[sources]]\nmatch = '*.pkl'\ncut.time_limit = 2"
        assert merge(work, made("a", episodes(2)), work.logs, recipe=recipe) == {"added": 2}

    def test_the_recipe_that_made_the_store_is_not_applied_twice(self, work, made):
        recipe = "cut.time_limit = 9\nfields.rename = { left = 'right', right = 'left' }"
        log = [episode(0, 2) | {"left": np.arange(2), "right": -np.arange(2)}]
        merge(work, a := made("a", log, recipe), recipe=recipe)
        assert work.column("digest") == a.column("digest")


class TestWhichStores:
    @pytest.mark.parametrize("pattern", ["", "*"])
    def test_one_in_a_folder_or_a_glob_is_ignored(self, work, made, pattern):
        made("logs/inner", episodes(2))
        with pytest.raises(rollstore.IngestError, match="To merge stores, name each"):
            merge(work, work.logs / pattern)
        work.save("log.pkl", episodes(3))
        assert merge(work, work.logs / pattern) == {"added": 1}
        assert [each["status"] for each in work.summary["sources"]] == ["ignored", "ingested"]

    def test_the_target_is_no_source(self, work, made):
        work.read(episodes(2))
        (link := work.folder / "link").symlink_to(work.path)
        for source in (work.path, f"{work.path}/", link):
            with pytest.raises(rollstore.RollstoreError, match="both a source and the store"):
                merge(work, made("a", episodes(3)), source)
        assert work.store.version == 1

    def test_a_damaged_one_is_refused_until_it_is_mended(self, work, made):
        a = made("a", episodes(2, 3))
        [chunk] = a.path.glob("parts/*/data/action/c.*")
        flip_bit(chunk, 0)
        assert "action" in refusal(work, a)
        flip_bit(chunk, 0)
        assert merge(work, a) == {"added": 2}

    def test_one_of_the_first_release(self, work):
        old = shutil.copytree(ROOT / "tests/formats/1", work.folder / "1")
        assert "a replay buffer's checkpoints" in refusal(work, old / "checkpoint")
        merge(work, old / "store")
        upkeep.restore(work.path, exclusions(work))
        assert work.column("split") == [SPLITS[number] for number in range(1, 6)]
        assert rollstore.open(old / "store").version == 3
        upkeep.restore(old / "store", [3])
        columns = ["digest", "ending", "return", "meta.success", "meta.task"]
        theirs = rollstore.open(old / "store").episodes
        assert work.store.episodes.select(columns) == theirs.select(columns)

    def test_the_leaks_of_the_first_release_do_not_come_along(self, work, fresh):
        shutil.copytree(ROOT / "tests/formats/0.1.0/leaky", (old := fresh()).path)
        [report] = rollstore.inspect(old.path)["sources"]
        assert "ingest its logs into it once more" in " ".join(report["warnings"])
        leaky_store.write_logs(old.logs)
        old.ingest()
        merge(work, old)
        assert {len(splits) for splits in splits_by_recording(old, 4).values()} == {1, 2}
        assert {len(splits) for splits in splits_by_recording(work, 4).values()} == {1}
        assert "will stay there" in work.warnings


def test_the_commands(work, made):
    a, b = made("a", episodes(2, 3)), made("b", episodes(4, first=2))
    shown = cli("inspect", a.path)
    assert (shown.returncode, shown.stdout.split()[:3]) == (0, ["a:", "container", "store"])
    assert "2, of 2 to 3 steps" in shown.stdout
    result = cli("ingest", a.path, b.path, "--into", work.path, "--direct", "--json")
    assert (result.returncode, json.loads(result.stdout)["episodes"]["added"]) == (0, 3)
    own = cli("ingest", work.path, "--into", work.path)
    assert (own.returncode, "both a source and the store" in own.stderr) == (1, True)
