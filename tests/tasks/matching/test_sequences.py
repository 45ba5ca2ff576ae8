"""Short histories that are easy to get wrong. `History` checks each event against the model."""

import pytest

from rollstore import upkeep
from tests.tasks.matching.history import History
from tests.tasks.matching.logs import Log


@pytest.fixture
def history(work):
    return History(work)


def versions(history, step):
    """The versions of the rewards with which a step is served."""
    return sorted(episode.reward for episode in history.served if step in episode.steps)


# Rules 1 and 2: one split and one exclusion


def test_an_exclusion_reaches_every_version(history):
    history.save("log", Log("flat", stop=3))
    history.ingest()
    history.exclude(0)
    history.copy("log", "other", stop=8, reward=1)
    history.ingest(max_length=2)
    assert versions(history, 0) == []


def test_episodes_keep_their_splits_as_they_grow_and_change(history):
    history.save("log", Log("listed", stop=2))
    for stop in range(2, 26, 4):
        history.edit("log", stop=stop, reward=stop % 3)
        history.ingest()


@pytest.mark.parametrize("salt", [0, 1])
def test_joined_pieces_keep_their_splits_unless_the_run_has_a_new_salt(history, salt):
    history.save("a", Log("vector", stop=22, capacity=4, finals=False))
    history.copy("a", "b", stop=17)
    history.ingest(max_length=2)
    history.edit("b", stop=19)
    history.ingest(salt=salt)
    assert bool(upkeep.verify(history.work.path)["warnings"]) == (salt == 0)


def test_a_piece_of_two_partly_retired_versions_stays_excluded(history):
    history.save("b", Log("ring", stop=2, capacity=4, finals=False))
    history.ingest()
    history.cap(1)
    history.edit("b", reward=2)
    history.save("a", Log("flat", stop=2, finals=False, reward=2))
    history.copy("a", "c")
    history.ingest(max_length=2)
    history.edit("b", stop=4)
    history.ingest()
    history.exclude(2)
    history.edit("b", reward=0)
    history.edit("c", stop=5)
    history.ingest(drop=True)


# Rule 3: each step once


def test_every_open_episode_of_a_list_can_grow(history):
    history.save("log", Log("listed", stop=2))
    history.ingest()
    history.edit("log", stop=4)
    history.ingest()
    assert [len(episode.steps) for episode in history.served] == [4, 4]


def test_a_piece_is_found_in_the_middle_of_a_stored_episode_while_it_overlaps_another(history):
    history.save("whole", Log("flat", stop=17))
    history.ingest()
    history.save("ring", Log("ring", stop=13, capacity=4))
    history.copy("ring", "later", stop=15)
    history.ingest()


def test_what_a_cap_has_left_of_an_episode_is_not_stored_again(history):
    history.save("log", Log("flat", stop=5))
    history.ingest(max_length=3)
    history.cap(2)
    history.copy("log", "renumbered", first_index=1)
    history.ingest()


def test_a_cap_holds_when_an_episode_is_cut_anew(history):
    history.save("log", Log("flat", stop=5))
    history.ingest(max_length=3)
    history.cap(2)
    history.edit("log", reward=1)
    history.ingest(max_length=2)


def test_a_cast_is_undone_by_a_later_snapshot_of_a_log_that_is_gone(history):
    history.save("early", Log("flat", stop=7))
    history.ingest(cast=True)
    history.copy("early", "late", stop=10)
    history.delete("early")
    history.ingest(cast=False)
    assert [len(episode.steps) for episode in history.served] == [5, 3, 2]


def test_a_piece_joins_the_episode_that_a_new_recipe_lets_in(history):
    history.save("early", Log("flat", stop=12))
    history.copy("early", "late", stop=17)
    history.ingest(bounds=True)
    history.ingest(bounds=False)
    assert versions(history, 200) == [0]


# Rule 4: annotations


@pytest.mark.parametrize("first_index", [0, 1])
@pytest.mark.parametrize("recipe", [{}, {"drop": True}])
def test_a_source_can_go_back_to_the_rewards_of_its_backup(history, first_index, recipe):
    history.save("backup", Log("flat", stop=5))
    history.copy("backup", "log", first_index=first_index)
    history.ingest()
    history.edit("log", reward=1)
    history.ingest()
    assert versions(history, 0) == [0, 1]
    history.edit("log", reward=0)
    history.ingest(**recipe)
    assert versions(history, 0) == [0]


def test_a_version_that_a_source_has_left_to_another_is_not_its_to_replace(history):
    history.save("log", Log("ring", stop=5, capacity=5))
    history.copy("log", "backup")
    history.ingest()
    history.edit("log", reward=1)
    history.ingest()
    history.delete("backup")
    history.ingest(drop=True)
    history.edit("log", reward=2)
    history.ingest()
    assert versions(history, 0) == [0, 2]


@pytest.mark.parametrize("recipe", [{}, {"rename": True}])
def test_a_source_keeps_its_rewards_when_a_version_with_more_fields_changes(history, recipe):
    history.save("plain", Log("flat", stop=5))
    history.copy("plain", "rich", extra=True)
    history.ingest()
    history.edit("rich", reward=1)
    history.ingest(**recipe)
    assert versions(history, 0) == [0, 1]


def test_a_dropped_field_does_not_come_back_by_way_of_another_sources_piece(history):
    history.save("a", Log("vector", stop=10, capacity=6))
    history.save("b", Log("flat", stop=17, stream=1, extra=True))
    history.ingest()
    history.edit("b", extra=False)
    history.ingest(max_length=2)
    assert not any(episode.extra for episode in history.served)


def test_a_dropped_field_does_not_come_back_under_a_new_recipe(history):
    history.save("log", Log("flat", stop=5, extra=True))
    history.ingest()
    history.edit("log", extra=False)
    history.ingest(max_length=2)
    assert [(len(each.steps), each.extra) for each in history.served] == [(2, 0), (2, 0), (1, 0)]


@pytest.mark.parametrize("other", ["a", "z"])
def test_a_dropped_field_does_not_come_back_by_way_of_a_new_copy(history, other):
    history.save("log", Log("flat", stop=5, extra=True))
    history.ingest()
    history.edit("log", extra=False)
    history.copy("log", other)
    history.ingest()
    assert not any(episode.extra for episode in history.served)


def test_a_recipe_drops_a_field_that_a_copy_never_had(history):
    history.save("rich", Log("flat", stop=5, extra=True))
    history.copy("rich", "plain", extra=False)
    history.ingest()
    history.ingest(drop=True)
    assert not any(episode.extra for episode in history.served)


def test_a_log_stays_the_same_source_when_its_backup_moves(history):
    history.save("log", Log("flat", stop=3))
    history.ingest()
    history.edit("log", stop=2, reward=1)
    history.copy("log", "spare")
    history.ingest()
    history.move("spare", "backup")
    history.edit("log", stop=3)
    history.ingest()
    assert versions(history, 0) == [1]


def test_a_new_recipe_replaces_a_piece_whose_whole_the_old_one_rejects(history):
    history.save("log", Log("flat", stop=10))
    history.ingest(bounds=True)
    history.edit("log", stop=21, reward=2)
    history.ingest(max_length=3)
    assert versions(history, 200) == [2]
