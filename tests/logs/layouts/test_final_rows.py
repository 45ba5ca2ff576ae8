from itertools import zip_longest

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from tests.support import assert_episodes, episodes

PIECES = [piece | {"actions": piece["actions"].astype(float)} for piece in episodes(3, 5, 2)]
LAST = np.isin(np.arange(13), [3, 9, 12])
IDS = np.repeat([0, 1, 2], [4, 6, 3])
BEFORE_LAST = np.roll(LAST, -1)


def table(last_reward=np.nan):
    return {
        "obs": np.concatenate([piece["observations"] for piece in PIECES]),
        "action": np.concatenate([np.append(piece["actions"], np.nan) for piece in PIECES]),
        "reward": np.concatenate([np.append(piece["rewards"], last_reward) for piece in PIECES]),
    }


@pytest.mark.parametrize("last_reward", [np.nan, 0])
@pytest.mark.parametrize(
    ("marks", "ending"),
    [
        ({"episode_id": IDS}, "unknown"),
        ({"done": LAST}, "done"),
        ({"done": BEFORE_LAST}, "done"),
        ({"done": BEFORE_LAST | LAST}, "done"),
        ({"done": np.where(LAST, np.nan, BEFORE_LAST)}, "done"),
        ({"episode_id": IDS, "truncated": np.where(LAST, np.nan, BEFORE_LAST)}, "truncated"),
    ],
)
def test_a_last_row_without_an_action_is_the_final_observation(work, marks, ending, last_reward):
    work.read(table(last_reward) | marks)
    assert_episodes(work, PIECES)
    assert work.column("ending") == [ending] * 3
    assert "dummy_row" not in work.warnings


@pytest.mark.parametrize("blank", [{}, {"action": None, "reward": None, "done": None}])
def test_a_last_step_that_has_none_or_lacks_the_keys(work, blank):
    def steps(piece):
        keys = ("observations", "actions", "rewards", "terminated")
        rows = zip(*(piece[key] for key in keys), strict=False)
        taken = [dict(zip(("obs", "action", "reward", "done"), row, strict=True)) for row in rows]
        return [*taken, {"obs": piece["observations"][-1], **blank}]

    work.read(list(map(steps, PIECES)))
    assert_episodes(work, PIECES)


@pytest.mark.parametrize("marks", [{"episode_id": IDS}, {"done": BEFORE_LAST}])
def test_an_episode_without_such_a_row_keeps_all_its_steps(work, marks):
    work.read({key: np.delete(values, 9, axis=0) for key, values in (table() | marks).items()})
    assert work.column("length") == [3, 5, 2]
    assert work.column("return") == [3, 10, 6]


def test_rewards_that_come_with_the_observation_they_led_to(work):
    log = table()
    work.read(log | {"reward": np.roll(log["reward"], 1), "episode_id": IDS})
    assert_episodes(work, PIECES)


def test_a_reward_in_such_a_row_is_not_dropped_on_a_guess(work):
    work.save("log.pkl", table(last_reward=7) | {"episode_id": IDS})
    work.save("sound.pkl", PIECES[0])
    summary = work.ingest()
    assert len(summary["quarantine"]) == 3
    assert 'read.dummy_row = "last"' in "".join(summary["warnings"])


def test_a_blank_action_within_an_episode_is_a_hole(work):
    log = table() | {"episode_id": IDS}
    log["action"][5] = log["reward"][5] = np.nan
    work.read(log)
    assert work.column("length") == [3, 2]
    assert [entry["check"] for entry in work.summary["quarantine"]] == ["finite"]


def test_blank_rows_alone_end_episodes_if_the_recipe_says_so(work):
    work.read(table(), 'read.dummy_row = "last"')
    assert_episodes(work, PIECES)


@pytest.mark.parametrize("width", [(), (2,)])
@pytest.mark.parametrize(
    "write",
    [
        lambda rows, path: pq.write_table(pa.Table.from_pylist(rows), path),
        lambda rows, path: feather.write_feather(pa.Table.from_pylist(rows), path, chunksize=3),
        lambda rows, path: pd.DataFrame(rows).convert_dtypes().to_pickle(path),
    ],
    ids=["parquet", "arrow", "pandas"],
)
def test_a_null_is_a_blank_in_any_table(work, write, width):
    pieces = episodes(3, 5, 2)
    rows = []
    for number, piece in enumerate(pieces):
        piece["actions"] = np.add.outer(piece["actions"], np.zeros(width, int))
        keys = ("observations", "actions", "rewards", "terminated")
        for values in zip_longest(*(piece[key] for key in keys)):
            rows.append(dict(zip(keys, values, strict=True)) | {"episode_id": number})
    write(rows, work.logs / "log")
    work.ingest('fields.cast = { action = "int64", reward = "float64" }')
    assert_episodes(work, pieces)
    assert work.column("ending") == ["terminated"] * 3
