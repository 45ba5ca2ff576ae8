"""Folders with an NPY file for each field."""

import numpy as np
import pytest

import rollstore
from tests.support import assert_episodes, episodes, flat

LOG = flat(episodes(3, 5, 2))


def save(folder, log, pattern="{}.npy"):
    folder.mkdir(exist_ok=True)
    for key, values in log.items():
        np.save(folder / pattern.format(key), values)


@pytest.mark.parametrize("pattern", ["{}.npy", "hopper-v2_{}.npy", "{}_seed3.npy"])
def test_the_files_are_one_log_beside_any_others(work, pattern):
    save(work.logs, LOG, pattern)
    work.save("other.npz", flat(episodes(7)))
    work.ingest()
    assert sorted(work.column("length")) == [2, 3, 5, 7]
    assert not work.ingest()["committed"]


def test_each_folder_is_a_source(work):
    for number, length in enumerate([4, 6]):
        save(work.logs / f"episode_{number}", flat(episodes(length)))
    work.ingest()
    assert work.column("length") == [4, 6]


def test_lettered_logs_stay_apart(work):
    save(work.logs, {name: flat(episodes(n)) for n, name in enumerate("abs", 3)})
    work.ingest()
    assert work.column("length") == [3, 4, 5]


def test_a_broken_file_is_named(work):
    save(work.logs, LOG)
    work.save("rewards.npy", (work.logs / "rewards.npy").read_bytes()[:-4])
    with pytest.raises(rollstore.IngestError, match=r"'rewards\.npy'.*truncated"):
        work.ingest()


def test_a_whole_log_among_the_fields_is_not_taken_for_one(work):
    log = flat(episodes(3, 5))
    for key, values in log.items():
        np.save(work.logs / key, values)
    np.save(work.logs / "other", flat(episodes(4, 4, first=2)))
    assert "'other.npy', which is a log of its own" in "".join(work.ingest()["warnings"])
    assert work.store.read(0).keys() == {"observation", "action", "reward", *list(log)[-2:]}


@pytest.mark.parametrize("name", ["{key}_{n}", "ep{n}_{key}", "walker2d-{key}-{n:04}"])
def test_numbered_sets_of_files_are_episodes(work, name):
    pieces = episodes(*range(2, 14))
    for number, piece in enumerate(pieces):
        for key, values in flat([piece]).items():
            np.save(work.logs / name.format(key=key, n=number), values)
    work.ingest()
    assert_episodes(work, pieces, finals=False)
