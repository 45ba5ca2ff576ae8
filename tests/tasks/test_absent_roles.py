import numpy as np
import pytest

import rollstore
from tests.support import episodes, flat


@pytest.mark.parametrize("role", ["observation", "action"])
def test_a_store_whose_columns_are_apart_goes_on_so(work, role):
    values = flat(episodes(4))["observations"]
    whole = {"observation": values, "action": -values, "terminated": np.arange(4) == 3}
    columns = {f"{role}_{i}": whole[role][:, i] for i in range(2)}
    log = {key: values for key, values in whole.items() if key != role} | columns
    log["reward"] = np.arange(4.0)
    with rollstore.writer(work.path) as writer:
        writer.add(log)
    older, added = work.read(log | {"reward": -log["reward"]})
    assert added.keys() == older.keys()
    assert np.array_equal(added[f"{role}_1"], whole[role][:, 1])


def test_a_new_recipe_lets_columns_be_joined(work):
    log = flat(episodes(4))
    observations = log.pop("observations")
    log |= {f"obs_{i}": observations[:, i] for i in range(2)}
    work.read(log, "roles.observation = false")
    work.ingest("")
    assert np.array_equal(work.store.read(work.column("id")[0])["observation"], observations)
