"""Datasets with the columns that LeRobot's port of DROID carries over from RLDS."""

import numpy as np
import pytest

from tests.logs.containers.test_parquet import write
from tests.support import noise, rows

LENGTHS = [4, 6, 1, 5]


def frames(lengths=LENGTHS):
    index = np.repeat(np.arange(len(lengths)), lengths)
    last = np.append(index[1:] != index[:-1], True)
    return {
        "is_first": np.roll(last, 1),
        "is_last": last,
        "is_terminal": last & (index != 1),
        "observation.state": noise(len(index), 3),
        "observation.state.gripper_position": noise(len(index), seed=1),
        "action": noise(len(index), 2, seed=2),
        "action.original": noise(len(index), 2, seed=3),
        "discount": np.ones(len(index), np.float32),
        "reward": np.float32(last & (index != 1)),
        "episode_index": index,
    }


def ingest(work, log, version, recipe=None):
    work.save("meta/info.json", b'{"features": {}}')
    stops = np.flatnonzero(log["is_last"]) + 1 if version == 2 else [len(log["is_last"])]
    for n, (start, stop) in enumerate(zip([0, *stops], stops, strict=False)):
        write(work.logs / f"data/chunk-000/file-{n:03}.parquet", rows(log, start, stop))
    work.summary = work.ingest(recipe)
    return [work.store.read(number) for number in work.column("id")]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("blank", ["nothing", "first actions", "last actions", "rewards"])
def test_every_frame_is_a_step(work, version, blank):
    log = frames()
    if blank == "rewards":
        log["reward"][:] = 0
    elif blank != "nothing":
        for key in ("action", "action.original"):
            log[key][log["is_first" if blank == "first actions" else "is_last"]] = 0
    found = ingest(work, log, version)
    assert work.column("length") == LENGTHS
    assert work.column("ending") == ["terminated", "truncated", "terminated", "terminated"]
    for name in ("action", "action.original", "reward", "observation.state"):
        assert np.array_equal(np.concatenate([one[name] for one in found]), log[name])
    assert "dummy_row" not in work.warnings


@pytest.mark.parametrize("version", [2, 3])
def test_a_port_that_kept_the_dummy_last_step_of_rlds(work, version):
    log = frames([4, 6, 5])
    log["reward"][:] = 1
    for key in ("action", "action.original", "reward"):
        log[key][log["is_last"]] = 0
    ingest(work, log, version)
    assert work.column("length") == [3, 5, 4]
    assert work.column("ending") == ["terminated", "truncated", "terminated"]
    ingest(work, log, version, 'read.dummy_row = "none"')
    assert work.column("length") == [4, 6, 5]
