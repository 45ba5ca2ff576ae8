"""The ledger's rules for unchanged, grown, moved, overwritten and duplicate sources."""

import json
import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rollstore
from rollstore.storage.catalog.ledger import Ledger
from rollstore.storage.store import selection_of
from rollstore.tasks import worker
from rollstore.upkeep import verify
from tests.logs.cutting.test_multi_agent import joined, mamba
from tests.support import episode, episodes, flat, rows

HALVES = "split.val = 0.5"


def counts(summary):
    return {name: count for name, count in summary["episodes"].items() if count}


def test_a_second_run_reads_nothing_and_makes_no_version(work, monkeypatch):
    paths = [work.save("a.pkl", episodes(2, 3)), work.save("bad.pkl", b"\x80\x04")]
    work.ingest()
    for path in paths:  # Reading either would now give another result.
        before = path.stat()
        path.write_bytes(bytes(before.st_size))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    work.save("README", b"notes")
    monkeypatch.chdir(work.logs)
    summary = rollstore.ingest(["a.pkl", "../logs"], "../store")
    assert (summary["version"], summary["committed"], summary["rows"]["read"]) == (1, False, 0)
    assert [source["status"] for source in summary["sources"]] == ["ignored"] + ["unchanged"] * 2


@pytest.mark.parametrize("recipe", [None, 'duplicates = "keep"'])
def test_a_touched_or_moved_source_adds_nothing_and_can_still_grow(work, recipe):
    log = flat(episodes(3, 5))
    work.read(rows(log, 0, 5), recipe)
    work.save("log.pkl", rows(log, 0, 5))
    assert counts(work.ingest()) == {}
    work.logs = work.logs.rename(work.folder / "elsewhere")
    summary = work.ingest()
    assert (counts(summary), summary["sources"][0]["reason"]) == ({}, "It was moved from log.pkl.")
    assert not work.ingest()["committed"]
    work.read(log)
    assert work.column("length") == [3, 5]


@given(
    lengths=st.lists(st.integers(1, 6), min_size=1, max_size=6),
    repeats=st.booleans(),
    twin=st.booleans(),
    data=st.data(),
)
def test_a_growing_log_ends_up_as_if_it_had_been_read_once(fresh, lengths, repeats, twin, data):
    log = flat([episode(0 if repeats else n, length) for n, length in enumerate(lengths)], twin)
    stops = data.draw(st.sets(st.integers(1, sum(lengths)), max_size=4)) | {sum(lengths)}
    work, once = fresh(), fresh()
    for stop in sorted(stops):
        work.read(rows(log, 0, stop), 'cut.absorbing = "none"')
        assert work.store.num_steps == stop
    once.read(log, 'cut.absorbing = "none"')
    assert work.column("digest") == once.column("digest")
    assert verify(work.path)["problems"] == []


def test_a_grown_episode_replaces_its_shorter_self_and_keeps_its_split(work):
    log, seen = flat(episodes(3, 30)), set()
    work.read(rows(log, 0, 4), HALVES)
    for stop in range(5, 20):
        work.read(rows(log, 0, stop))
        assert counts(work.summary) == {"duplicate": 1, "replaced": 1}
        seen.add(work.column("split")[1])
    assert len(seen) == 1
    assert work.column("id") == [0, 16]
    assert rollstore.open(work.path, version=1).read(1)["action"].tolist() == [1001]


def test_known_episodes_are_not_written_again(work):
    work.read(episodes(50, 60))
    work.read(episodes(50, 60, 7))
    parts = rollstore.storage.store.selection_of(work.store).snapshot.parts.values()
    assert sorted(part.rows for part in parts) == [7, 110]


def test_a_half_written_file_does_not_break_the_chain(work):
    log = flat(episodes(3, 5))
    work.save("other.pkl", [episode(9, 1)])
    work.read(rows(log, 0, 5))
    work.read(b"\x80\x04")
    work.read(log)
    assert work.column("length") == [3, 1, 5]


def test_a_file_that_changes_while_it_is_read_waits_for_the_next_run(work, monkeypatch):
    work.save("a.pkl", episodes(2))
    work.save("b.pkl", episodes(3, first=1))
    digest = worker._digest

    def digest_then_grow(path, files):
        if path.name == "b.pkl":
            work.save("b.pkl", episodes(3, 4, first=1))
        return digest(path, files)

    with monkeypatch.context() as patch:
        patch.setattr(worker, "_digest", digest_then_grow)
        assert "changed while" in work.ingest()["sources"][1]["reason"]
    work.ingest()
    assert work.column("length") == [2, 3, 4]


def test_a_short_episode_is_served_once_though_a_copy_still_holds_it(work):
    log = flat(episodes(3, 5))
    work.save("copy.pkl", rows(log, 0, 5))
    work.read(rows(log, 0, 5))
    work.read(log)
    assert work.column("length") == [3, 5]
    work.read(log, name="copy.pkl")
    assert counts(work.summary) == {"duplicate": 2}


def test_a_rings_half_overwritten_first_episode_is_a_duplicate(work):
    log = flat(episodes(5, 6, 4, 7, 3))
    for stop in (12, 14, 15, 19, 22, 25):
        work.read(rows(log, stop - 12, stop))
    assert work.column("length") == [5, 6, 4, 7, 3]


def test_episodes_of_deleted_and_overwritten_sources_stay(work):
    work.save("gone.pkl", episodes(2))
    work.read(episodes(3, first=1))
    (work.logs / "gone.pkl").unlink()
    work.read(episodes(4, first=2))
    assert work.column("length") == [2, 3, 4]


def test_the_store_has_as_many_copies_as_the_source_with_the_most(work):
    one = episode(0, 3)
    work.save("a.pkl", [one] * 2)
    work.save("b.pkl", [one] * 3)
    work.save("c.pkl", [one])
    summary = work.ingest(HALVES)
    assert counts(summary) == {"added": 3, "duplicate": 3}
    assert summary["rows"]["duplicate"] == 9
    assert len(set(work.column("split"))) == 1


def test_the_recipe_can_keep_every_copy_and_change_its_mind(work):
    shutil.copy(work.save("a.pkl", episodes(2, 3)), work.logs / "b.pkl")
    work.ingest()
    assert counts(work.ingest('duplicates = "keep"')) == {"added": 2, "duplicate": 2}
    work.save("b.pkl", episodes(2, 3, 4))
    assert counts(work.ingest()) == {"added": 1, "duplicate": 2}
    assert counts(work.ingest("")) == {"removed": 2, "duplicate": 5}


def test_splits_follow_the_fractions_and_never_move(work):
    work.read(flat(episodes(*[2] * 2000)))
    before = work.column("split")
    assert before.count("val") / 2000 == pytest.approx(0.1, abs=0.02)
    assert set(before) == {"train", "val"}
    work.read(flat(episodes(*[2] * 500, first=2000)), name="a.npz")
    assert work.column("split")[:2000] == before


@pytest.mark.parametrize(
    ("flag", "new"), [("done", [0, 4, 8, 9]), ("truncated", [0, 4, 8, 9]), ("truncated", [0, 4, 6])]
)
def test_an_episode_with_the_same_start_and_another_outcome_replaces_nothing(work, flag, new):
    for states in ([0, 4, 5], new):
        steps = np.ones(len(states) - 1)
        work.read([{"obs": np.array(states), "acts": steps, "rews": steps, flag: True}])
    assert len(work.store) == 2


def test_a_file_that_is_put_back_to_an_earlier_state_adds_nothing(work):
    log = flat(episodes(3, 10))
    for stop in (8, 6, 13):
        work.read(rows(log, 0, stop))
    assert work.column("length") == [3, 10]


def test_an_ending_that_later_rows_explain_makes_no_second_copy(work):
    pieces = mamba([5, 3], 2, timeouts={0})
    work.read(joined(pieces[:1]))
    work.read(joined(pieces))
    assert work.column("ending") == ["truncated", "terminated"]


def test_the_ledger_keeps_where_a_sources_rows_went_even_when_it_moves(work):
    log = episodes(3, 4, 5)
    log[1]["rewards"][0] = np.nan
    work.read([{**each, "note": object} for each in log])
    rows = work.summary["rows"]
    shutil.copy((work.logs / "log.pkl").rename(work.logs / "moved.pkl"), work.logs / "twice.pkl")
    work.ingest()
    state, copy = Ledger(selection_of(work.store).snapshot.table("sources")).ingested.values()
    outcome = json.loads(state.outcome)
    assert (state.path, outcome["rows"], rows["quarantined"]) == ("moved.pkl", rows, 4)
    assert "'note' was not stored" in outcome["warnings"][0]
    assert json.loads(copy.outcome)["rows"] == rows | {"kept": 0, "duplicate": 8}
