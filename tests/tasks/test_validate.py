import numpy as np
import pytest

import rollstore
from tests.support import episode, episodes, flat


@pytest.mark.parametrize(
    ("key", "row", "value", "field", "found"),
    [
        ("rewards", 2, np.nan, "reward", "NaN at step 2"),
        ("observations", 0, np.inf, "observation", "infinity at step 0"),
        ("observations", 4, np.nan, "observation", "NaN after the last step"),
    ],
)
def test_a_bad_number_quarantines_only_its_episode(work, key, row, value, field, found):
    pieces = episodes(3, 4, 5)
    pieces[1][key][row] = value
    work.read(flat(pieces, twin=True))
    assert work.column("length") == [3, 5]
    entry = {"source": "log.pkl", "start": 3, "stop": 7, "check": "finite", "field": field}
    entry |= {"expected": "finite numbers", "found": found}
    assert work.summary["quarantine"] == work.store.quarantine.to_pylist() == [entry]


def test_one_odd_first_file_does_not_set_the_schema(work):
    odd = episode(0, 50)
    work.save("a.pkl", [{**odd, "observations": np.float64(odd["observations"])}])
    work.save("b.pkl", episodes(2, 3, first=1))
    [entry] = work.ingest()["quarantine"]
    assert work.column("source") == ["b.pkl"] * 2
    assert (entry["check"], entry["field"]) == ("schema", "observation")
    assert (entry["expected"], entry["found"]) == ("float32 (2,)", "float64 (2,)")
    assert len(list((work.path / "parts").iterdir())) == 1


def test_an_existing_schema_holds_against_any_majority(work):
    work.read(episodes(2))
    work.save("more.npz", flat(episodes(3, 4, 5), without=["rewards"]))
    assert work.ingest()["episodes"]["quarantined"] == 3


def test_mending_a_source_clears_its_quarantine(work):
    work.read([episode(0, 2), {**episode(1, 3), "rewards": np.full(3, np.nan)}])
    work.read(episodes(2, 3))
    assert (len(work.store), len(work.store.quarantine)) == (2, 0)


def test_no_store_is_made_of_nothing_but_bad_episodes(work):
    with pytest.raises(rollstore.IngestError, match="NaN at step 0"):
        work.read([{**episode(1, 3), "rewards": np.full(3, np.nan)}])
    assert not (work.path / "versions").exists()
