"""Writes `files/` with libraries that are too heavy for the test environment.

Install a library in an environment of its own, and run this from the repository's root:

    python -m tests.logs.writers.make_files tianshou

Each file's name has the version that wrote it.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

from tests.support import episode, flat

FILES = Path(__file__).with_name("files")
EPISODES = [episode(0, 4), episode(1, 5, "truncated"), episode(2, 3)]


def tianshou():
    """Buffers from `from_data`, as it leaves them and after `EPISODES[0]` has been added again."""
    from tianshou import __version__ as version
    from tianshou.data import Batch, ReplayBuffer

    log = flat(EPISODES, twin=True)
    steps = {
        "obs": log["observations"],
        "act": log["actions"],
        "rew": log["rewards"],
        "terminated": log["terminated"],
        "truncated": log["truncated"],
        "done": log["terminated"] | log["truncated"],
        "obs_next": log["next_observations"],
    }
    buffer = ReplayBuffer.from_data(**{key: values.copy() for key, values in steps.items()})
    (FILES / f"tianshou-{version}-from-data.pkl").write_bytes(pickle.dumps(buffer))
    for row in range(4):
        buffer.add(Batch({key: values[row] for key, values in steps.items()}, info={}))
    buffer.save_hdf5(FILES / f"tianshou-{version}-wrapped.h5")


def d3rlpy():
    from d3rlpy import __version__ as version
    from d3rlpy.dataset import MDPDataset

    log = flat(EPISODES)
    keys = ("observations", "actions", "rewards", "terminated", "truncated")
    with (FILES / f"d3rlpy-{version}.h5").open("w+b") as file:
        MDPDataset(*(np.array(log[key]) for key in keys)).dump(file)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
