import re

import numpy as np

from tests.support import episodes, flat, unflagged


def test_warnings_that_differ_only_in_a_name_become_one(work):
    for number in range(6):
        work.save(f"{number}.pkl", flat(episodes(5, first=number)) | {f"odd{number}": {1, 2}})
    [warning] = [each for each in work.ingest()["warnings"] if "not stored" in each]
    assert warning.startswith("0.pkl and 5 more: 'odd0' was not stored")
    assert "5 more warnings are like this one, about 'odd1', 'odd2'" in warning


def test_a_folder_of_one_demo_files_does_not_warn_of_boundaries(work):
    def warned(*names):
        for name in names:
            work.save(name, unflagged(episodes(5, first=len(list(work.logs.iterdir())))))
        return [each.partition(":")[0] for each in work.ingest()["warnings"] if "marks" in each]

    assert warned("pick.npz", "place.npz", "push.npz") == []
    assert warned("demo_4.npz") == []
    assert warned("episodes_1.npz") == ["episodes_1.npz"]


def test_floats_of_another_width_get_the_casts_that_let_them_in(work):
    work.read(episodes(5, 6))
    wide = flat(episodes(4, first=2))
    wide |= {
        "observations": np.float64(wide["observations"]),
        "rewards": np.float32(wide["rewards"]),
    }
    work.save("wide.npz", wide)
    [recipe] = re.findall(r"fields\.cast = \{.*\}", "\n".join(work.ingest()["warnings"]))
    assert len(work.store) == 2
    work.ingest(recipe)
    assert work.column("length") == [5, 6, 4]
