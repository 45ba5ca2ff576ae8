"""A store in which release 0.1.0 put recordings in two splits.

`python -m tests.formats.leaky_store FOLDER` wrote `0.1.0/leaky` with that release.
"""

import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np

import rollstore

RECIPE = 'split.val = 0.5\n[[sources]]\nmatch = "cut.pkl"\ncut.max_length = 2\n'


def log(first, stop, **extra):
    """Steps of which every fourth ends an episode. An observation is its step's number."""
    steps = np.arange(first, stop)
    columns = {"observations": np.float32(steps)[:, None], "actions": steps, "rewards": steps / 2}
    columns |= {"terminals": steps % 4 == 3, "timeouts": steps < 0}
    return columns | {name: np.full(len(steps), value) for name, value in extra.items()}


def write_logs(folder):
    logs = {"annotated": log(0, 24, value=1.0), "cut": log(100, 124), "open": log(200, 206)}
    for name, each in logs.items():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(each, 4))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (recipe := Path(scratch, ".recipe.toml")).write_text(RECIPE)
        Path(scratch, "annotated.pkl").write_bytes(pickle.dumps(log(0, 24)))
        rollstore.ingest(scratch, sys.argv[1], recipe=recipe)
        write_logs(Path(scratch))
        rollstore.ingest(scratch, sys.argv[1])
