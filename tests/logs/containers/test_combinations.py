"""Any layout may come in any container, under any name."""

import numpy as np
import pytest

from tests.logs.containers.writers import WRITERS
from tests.logs.layouts.test_stacked import padded
from tests.support import assert_episodes, episodes, flat, unflagged

PIECES = episodes(3, 6, 2)
LAYOUTS = {
    "flags": flat(PIECES, twin=True),
    "ids": {**unflagged(PIECES, twin=True), "Episode_ID": np.repeat([7, 1, 4], [3, 6, 2])},
    "padded": {**padded(PIECES, 6), "lengths": np.array([3, 6, 2])},
    "index": {"data": unflagged(PIECES, twin=True), "meta": {"episode_ends": np.array([3, 9, 11])}},
    "groups": {f"episode_{9 + n}": piece for n, piece in enumerate(PIECES)},
}
CASES = [(c, n) for c in WRITERS for n in LAYOUTS if c != "parquet" or n not in ("index", "groups")]


@pytest.mark.parametrize(("container", "layout"), CASES)
def test_the_same_episodes_come_out(work, container, layout):
    path = work.logs / "donnée brute.dat"
    WRITERS[container](path, LAYOUTS[layout])
    path.chmod(0o555)
    assert work.ingest()["quarantine"] == []
    assert_episodes(work, PIECES)
    assert not work.ingest()["committed"]
