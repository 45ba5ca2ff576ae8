import numpy as np
import pytest

from tests.support import episode, episodes, flat, rows

HALVES = "split.val = 0.5\n"


def splits_by(work, column):
    found = {}
    for key, split in zip(work.column(column), work.column("split"), strict=True):
        found.setdefault(key, set()).add(split)
    return found


@pytest.mark.parametrize(
    ("group", "column"),
    [("meta.scene", "meta.scene"), ("level", "meta.scene"), ("source", "source")],
)
def test_a_group_stays_in_one_split(work, group, column):
    for n in range(20):
        extras = {"scene": n % 10, "level": np.full(2, n % 10)}
        work.save(f"{n}.pkl", [{**one, **extras} for one in episodes(2, 2, 2, first=3 * n)])
    work.ingest(f'{HALVES}split.group = "{group}"')
    found = splits_by(work, column).values()
    assert {len(splits) for splits in found} == {1}
    assert set.union(*found) == {"train", "val"}


def test_a_missing_group_key_is_refused(work):
    assert "split.group is 'meta.scene'" in work.refusal(episodes(2), 'split.group = "meta.scene"')


def test_a_test_folder_keeps_its_split_through_other_changes(work):
    work.save("test/a.pkl", episodes(*[2] * 9))
    work.save("latest/a.pkl", episodes(*[2] * 9, first=9))
    work.ingest()
    fixed = '[[sources]]\nmatch = "test/"\nsplit.fixed = "test"'
    assert [source["status"] for source in work.ingest(fixed)["sources"]] == [
        "unchanged",
        "ingested",
    ]
    work.ingest(f"split.val = 1.0\n{fixed}")
    assert splits_by(work, "source") == {"test/a.pkl": {"test"}, "latest/a.pkl": {"val"}}
    work.ingest("split.val = 0.0")
    assert set(work.column("split")) == {"train"}


def test_one_store_takes_logs_from_different_writers(work):
    first, second = flat(episodes(3)), flat(episodes(4, first=1))
    second["proprio"] = np.float64(second.pop("observations"))
    work.save("sim/a.npz", first)
    work.save("real/b.npz", second)
    recipe = """
        [[sources]]
        match = "real/*.npz"
        roles.observation = "proprio"
        fields.cast.observation = "float32"
        [[sources]]
        match = "nowhere"
    """
    assert "'nowhere' matches no source" in "".join(work.ingest(recipe)["warnings"])
    assert work.column("length") == [4, 3]


@pytest.mark.parametrize("number", range(6))
def test_an_episode_that_grows_into_a_copy_joins_its_copy(work, number):
    log = flat([episode(number, 4)] * 2)
    work.read(rows(log, 0, 6), HALVES)
    work.read(log)
    assert len(set(work.column("split"))) == 1


@pytest.mark.parametrize("number", range(6))
def test_a_grown_episode_keeps_its_split_when_a_backup_brings_it_first(work, number):
    log = flat([episode(number, 4)])
    work.read(rows(log, 0, 2), HALVES)
    before = work.column("split")
    work.save("backup.pkl", log)
    work.read(log)
    assert (work.column("length"), work.column("split")) == ([4], before)


def test_a_new_recipe_moves_no_episode_between_splits(work):
    work.read(episodes(*[2] * 30), HALVES)
    before = work.column("split")
    assert work.ingest(f'{HALVES}fields.cast.reward = "float32"')["episodes"]["replaced"] == 30
    assert work.column("split") == before


def test_a_folder_can_be_the_group(work):
    for n in range(30):
        work.save(f"day{n // 3}/{n}.pkl", [episode(n, 2)])
    work.ingest(f'{HALVES}split.group = "folder"')
    labels = np.reshape(work.column("split"), (10, 3))
    assert (labels == labels[:, :1]).all()
    assert set(labels.flat) == {"train", "val"}
