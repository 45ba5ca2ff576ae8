import h5py
import numpy as np

import rollstore
from tests.support import episodes

OWN = 'split.fixed = "own"'


def test_robomimic_s_masks_are_kept_by_the_setting_that_a_warning_names(work):
    with h5py.File(work.logs / "demo.hdf5", "w") as file:
        for number, piece in enumerate(episodes(*[4] * 7)):
            file.create_group(f"data/demo_{number}").update(piece)
        masks = {"train": [0, 1, 5], "valid": [2, 3, 4, 5], "20_percent": [0, 6]}
        for name, numbers in masks.items():
            file[f"mask/{name}"] = np.array([f"demo_{number}" for number in numbers], "S")
    assert OWN in "".join(work.ingest()["warnings"])
    by_fractions = work.column("split")
    assert OWN not in "".join(work.ingest(OWN)["warnings"])
    assert work.column("split") == ["train"] * 2 + ["val"] * 3 + by_fractions[5:]
    assert work.column("meta.split")[4:] == ["valid", "train+valid", None]


def test_a_log_with_no_splits_says_so_and_a_writer_names_its_own(work):
    work.read(episodes(4), OWN)
    assert "has no effect" in work.warnings
    step = work.store.read(0)
    with rollstore.writer(work.path) as writer:
        writer.add(step | {"action": step["action"] + 9, "meta": {"split": "Test"}})
    assert work.column("split")[1] == "test"
