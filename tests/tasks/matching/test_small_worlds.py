"""Worlds so small that different episodes have steps in common by chance."""

import numpy as np
import pytest

from rollstore import upkeep
from tests.support import rows

KEEP = 'duplicates = "keep"'


def walks(*paths, finals=True, goal=-1.0):
    """A flat log of episodes that visit these cells, and terminate in the last."""
    last = np.concatenate([np.arange(2, len(path) + 1) == len(path) for path in paths])
    log = {
        "observations": np.concatenate([path[:-1] for path in paths]),
        "actions": np.ones(len(last), np.int64),
        "rewards": np.where(last, goal, 0.0),
        "terminals": last,
        "timeouts": np.zeros_like(last),
    }
    if finals:
        log["next_observations"] = np.concatenate([path[1:] for path in paths])
    return log


def exclude_longest(work):
    lengths = work.column("length")
    upkeep.exclude(work.path, [work.column("id")[lengths.index(max(lengths))]])


@pytest.mark.parametrize("recipe", ["", KEEP])
@pytest.mark.parametrize("finals", [True, False])
@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_an_open_piece_does_not_unite_two_finished_episodes(work, order, at_once, finals, recipe):
    log = walks([13, 23], [13, 19, 29], [5, 6], finals=finals)
    for number, stop in enumerate([4, 2][::order]):
        work.save(f"{number}.npz", rows(log, 0, stop))
        if not at_once:
            work.ingest(recipe)
    work.ingest(recipe)
    exclude_longest(work)
    firsts = sorted(work.store.read(each)["observation"][0].item() for each in work.column("id"))
    assert firsts == [5, 13, *[13] * bool(recipe)]
    assert set(work.column("ending")) == {"terminated"}


@pytest.mark.parametrize("goal", [0.0, -1.0])
def test_a_stored_piece_that_two_new_logs_fit_does_not_unite_their_episodes(work, goal):
    longer = walks([5, 6], [13, 19, 29], finals=False, goal=goal)
    work.read(rows(longer, 0, 2), name="early.npz")
    work.save("a.npz", walks([7, 8], [13, 23], finals=False, goal=goal))
    work.read(longer, name="b.npz")
    exclude_longest(work)
    assert work.column("length") == [1, 1, 1]


@pytest.mark.parametrize("change", ["reread", "grown", "other rewards", "rotated"])
def test_a_snapshot_with_fewer_fields_does_not_set_a_logs_repeats_against_each_other(work, change):
    log = walks([1, 2, 3], [4, 5], [1, 2, 3], [6, 7], [8, 9])
    if change == "other rewards":
        log["rewards"][3] = 0.5
    work.read(log | {"logp": np.arange(7.0)}, name="run.npz")
    work.read(rows(log, 0, 6), name="snap.npz")
    if change != "reread":
        work.save("snap.npz", rows(log, 0, 3 if change == "rotated" else 7))
    assert "also came from" not in str(work.ingest(reread=change == "reread")["warnings"])
    assert work.column("id") == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("at_once", [True, False])
def test_episodes_that_repeat_by_chance_get_one_warning_that_names_the_setting(work, at_once):
    work.save("0.npz", walks([1, 2, 3], [1, 4, 5], [1, 2, 3]))
    if not at_once:
        work.ingest()
    work.save("1.npz", walks([1, 6, 7], [1, 2, 3], [1, 8, 9]))
    work.save("2.npz", walks([1, 10, 11], [1, 4, 5], [1, 12, 13]))
    [warning] = [each for each in work.ingest()["warnings"] if KEEP in each]
    assert (len(work.store), warning.startswith("Skipped 2 episodes of '1.npz'")) == (7, True)
    assert KEEP not in str(work.ingest(KEEP)["warnings"])
    assert len(work.store) == 9


@pytest.mark.parametrize("givers", ["aaa", "abc"])
def test_scattered_copies_are_taken_for_chance_only_if_many_logs_gave_them(work, givers):
    for name in set(givers):
        work.save(f"{name}.npz", walks(*([1, 2 + n, 9] for n in range(3) if givers[n] == name)))
    for n in range(3):
        work.save(f"run{n}.npz", walks([1, 10 + n, 9], [1, 2 + n, 9], [1, 20 + n, 9]))
    assert (KEEP in str(work.ingest()["warnings"])) == (givers == "abc")


@pytest.mark.parametrize("earlier", [[0, 1, 2], [2, 3, 4], [1, 3], [0, 1, 2, 3, 4]])
def test_snapshots_and_selections_are_not_taken_for_chance(work, earlier):
    paths = [[1, 2, 3], [1, 4, 5], [1, 2, 3], [1, 6, 7], [1, 8, 9]]
    work.read(walks(*(paths[each] for each in earlier)), name="part.npz")
    work.read(walks(*paths), name="whole.npz")
    assert (len(work.store), KEEP in work.warnings) == (5, False)
