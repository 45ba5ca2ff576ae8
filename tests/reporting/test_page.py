import matplotlib
import numpy as np
import pytest

import rollstore
from rollstore import upkeep
from tests.reporting.pages import page_of, words
from tests.support import episode, episodes, noise


def steps(count):
    """An episode for a writer."""
    ones = np.ones(count, np.int64)
    observation = np.zeros((count + 1, 2), np.float32)
    flags = {"terminated": np.arange(count) == count - 1, "truncated": ones < 0}
    return {"observation": observation, "action": ones, "reward": ones / 2, **flags}


def test_the_sections_hold_the_stores_numbers(work):
    bad = episode(3, 7)
    bad["rewards"][2] = np.nan
    work.read([*episodes(2, 4), episode(2, 6, "truncated"), bad], "[split]\nval = 0.0\n", "a.pkl")
    work.save("b.pkl", episodes(2))
    work.save("c.npz", b"not an archive")
    work.ingest()
    with rollstore.writer(work.path) as writer:
        writer.add(steps(5))
    upkeep.exclude(work.path, [3], reason="a slip")
    page = page_of(work.path, work.folder)

    sources = words(page, "sources")
    assert "21 rows in the last reading of 3 sources (2 ingested, 1 refused)" in sources
    assert "a.pkl ingested 19 12 0 0 0 0 7 b.pkl ingested 2 0 0 0 0 2 0" in sources
    assert "1 episode , with 5 steps, from a writer" in sources
    assert words(page, "splits").endswith(
        "train 3 episodes 12 steps Length 2 to 6, median 4, mean 4 Return 2 to 18, median 8, "
        "mean 9.333 Endings 2 terminated 66.7% 1 truncated 33.3%"
    )
    assert "From all 12 steps. 1 2 16.7% 2 4 33.3% 3 6 50.0%" in words(page, "fields")
    problems = words(page, "problems")
    assert "a.pkl, rows 12:19: 'reward' failed the finite check" in problems
    assert "Refused files 1 c.npz" in problems
    assert "Episode 3 of (writer) : a slip" in problems
    assert words(page, "history").endswith("ingest 3 +3")
    assert "best Episode 2 return 18" in words(page, "close-ups")
    assert "worst Episode 0 return 2" in words(page, "close-ups")


def test_the_page_neither_depends_on_nor_changes_matplotlibs_settings(work):
    work.read(episodes(3))
    first = page_of(work.path, work.folder)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert page_of(work.store, work.folder) == first
        assert matplotlib.rcParams["font.size"] == 30


def test_an_empty_selection_says_what_is_about_the_whole_version(work):
    work.read(episodes(3, 4))
    page = page_of(work.store.select(ids=[]), work.folder)
    assert "a selection: 0 of this version's 2 episodes" in page
    assert "whole version 7 rows" in words(page, "sources")
    assert words(page, "fields") == "Fields There are no episodes."


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_fields_of_every_type_without_a_reward(work):
    odd = {
        "big": np.uint64(2**64 - 1) - np.arange(12, dtype=np.uint64),
        "half": np.array([np.nan, np.inf, *range(59_000, 60_000, 100)], np.float16),
        "huge": np.linspace(-1, 1, 12) * 1.7e308,
        "void": np.full((12, 2), np.nan),
        "wave": np.full(12, 3 + 4j),
        "task": np.array(["lift"] * 9 + ["drop"] * 3),
    }
    logs = [episode(0, 12) | odd, episode(1, 3)]
    work.read([{k: v for k, v in log.items() if k != "rewards"} for log in logs])
    page = page_of(work.path, work.folder)
    fields = words(page, "fields")
    assert "max 18,446,744,073,709,551,615" in fields
    assert "half float16 () in 1 of 2 episodes 1 NaN 1 infinite min 59,008" in fields
    assert "min -1.7e+308" in fields
    assert "24 NaN" in fields
    assert "by magnitude in 1 of 2 episodes constant From all 12 steps. 5 12 100%" in fields
    assert "“lift” 9 75.0% “drop” 3 25.0%" in fields
    assert "longest Episode 0 12 steps" in words(page, "close-ups")


def test_many_episodes_give_exact_totals_and_a_small_page(work):
    count = 100_000
    rewards = np.arange(count, dtype=np.float32)
    rewards[::100] = np.nan
    log = {"observations": noise(count, 30), "actions": noise(count), "rewards": rewards}
    work.save("a.npz", log | {"terminals": np.ones(count, bool)})
    work.ingest()
    page = page_of(work.path, work.folder)
    assert len(page.encode()) < 1_000_000
    assert "Showing 500 of 99,000 episodes" in words(page, "episodes")
    assert "Showing 10 of 1,000 episodes" in words(page, "problems")
    assert "best Episode 98999 return 99,999" in words(page, "close-ups")
    assert "of 99,000 steps" in words(page, "fields")


def test_a_long_and_a_wide_episode_are_cut_short(work):
    with rollstore.writer(work.path) as writer:
        writer.add(steps(2) | {f"extra{n}": np.ones(2) for n in range(70)})
        writer.add(steps(2_100_000))
    page = page_of(work.path, work.folder)
    assert "Showing 60 of 75 fields" in words(page, "fields")
    assert "of its steps" in words(page, "close-ups")
    assert "Not shown: 61 more fields" in words(page, "close-ups")


def test_long_lists_of_sources_and_versions_are_cut(work):
    for number in range(205):
        work.save(f"{number}.pkl", episodes(2, first=number))
    work.ingest()
    with rollstore.writer(work.path, flush_steps=1) as writer:
        for count in range(1, 12):
            writer.add(steps(count))
    page = page_of(work.store.select(ids=[7]), work.folder)
    assert "410 rows in the last reading of 205 sources" in words(page, "sources")
    assert "Showing 200 of 205 sources" in words(page, "sources")
    assert "Showing the last 10 of 12 versions" in words(page, "history")
    assert "From all 2 steps. 7,001 1 50.0% 7,002 1 50.0%" in words(page, "fields")


def test_a_warning_is_shown_once_with_its_sources(work):
    work.save("a.pkl", episodes(1000))
    work.save("b.pkl", episodes(1000, first=1))
    work.ingest()
    problems = words(page_of(work.store.select(ids=[0]), work.folder), "problems")
    assert "Warnings 1 'reward' has the same value at every step. a.pkl and 1 more" in problems
