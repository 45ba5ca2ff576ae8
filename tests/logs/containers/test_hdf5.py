import h5py
import numpy as np
import pytest

from tests.logs.containers.writers import WRITERS
from tests.support import episodes, flat, noise


def test_text_records_attributes_and_links(work):
    with h5py.File(work.folder / "other.h5", "w") as other:
        other["x"] = np.arange(3)
    with h5py.File(work.logs / "episode_0.hdf5", "w") as file:
        file["observations/qpos"], file["action"] = noise(3, 2), noise(3, 2, seed=1)
        file["task"] = ["lift", "é", ""]
        file["contact"] = np.array([(1, [2, 3])] * 3, [("n", "i2"), ("force", ">f4", 2)])
        file["outside"] = h5py.ExternalLink(work.folder / "other.h5", "x")
        file["observations/loop"] = file["/"]
        file.attrs["sim"] = True
    work.summary = work.ingest()
    found = work.store.read(0)
    assert found["task"].tolist() == ["lift", "é", ""]
    assert found["contact.force"].tolist() == [[2, 3]] * 3
    assert work.column("meta.sim") == [True]
    assert "'outside' was not stored: it holds a link to data in another file" in work.warnings
    assert "'observations.loop' was not stored" in work.warnings


def test_a_truncated_file_is_refused(work):
    WRITERS["hdf5"](work.folder / "whole", flat(episodes(30)))
    assert "truncated or corrupt" in work.refusal((work.folder / "whole").read_bytes()[:-100])


@pytest.mark.parametrize(
    ("options", "written", "rows"),
    [
        ({"chunks": (4, 1)}, [np.s_[:4], np.s_[8:], np.s_[4:8, 0]], "4:8"),
        ({"chunks": (4, 2), "compression": "gzip"}, [np.s_[:8]], "8:10"),
        ({"chunks": (4, 2), "compression": "gzip"}, [np.s_[:]], None),
        ({}, [], "0:10"),
        ({}, [np.s_[:]], None),
    ],
)
def test_rows_that_were_never_written_are_named(work, options, written, rows):
    with h5py.File(work.logs / "log.h5", "w") as file:
        file["action"] = noise(10, 2)
        state = file.create_dataset("obs/state", (10, 2), "f4", **options)
        for where in written:
            state[where] = noise(10, 2)[where]
    work.summary = work.ingest()
    assert ("Some chunks" in work.warnings) == bool(rows)
    assert (f"'obs/state' at rows {rows}. " in work.warnings) == bool(rows)
