"""What the checked-in stores hold. `python -m tests.formats.contents FOLDER` writes such stores.

That is for a new format version only. A released one's folder must stay as it was written.
"""

import pickle
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

import rollstore
from rollstore import upkeep

RECIPE = '[split]\nval = 0.3\ntest = 0.2\nsalt = "é"\n'


def episode(number):
    """It has `number + 2` steps. Every value follows from its number."""
    steps = np.arange(number + 3) + 100 * number
    last = np.arange(number + 2) == number + 1
    return {
        "observation": {
            "state": np.stack([steps / 3, -steps], 1).astype(np.float32),
            "image": (steps[:, None, None] + np.arange(6).reshape(2, 3)).astype(np.uint8),
        },
        "action": steps[:-1].astype(np.int16),
        "reward": np.full(number + 2, number / 4),
        "terminated": last & (number % 2 == 0),
        "truncated": last & (number % 2 == 1),
    }


def logged(number):
    notes = np.array([f"é{number}.{step}" for step in range(number + 2)])
    return episode(number) | {"note": notes, "success": number % 2 == 0, "task": f"task {number}"}


def write_logs(logs, protocol=4):
    broken = logged(9)
    broken["reward"][1] = np.nan
    first, second = [logged(0), logged(1), broken, logged(2)], [logged(2), logged(3), logged(4)]
    (logs / "first.pkl").write_bytes(pickle.dumps(first, protocol))
    (logs / "second.pkl").write_bytes(pickle.dumps(second, protocol))
    (logs / "cut short.pkl").write_bytes(b"\x80\x04")


def write_store(path, logs):
    """With every table, a digest index, a tag, and a version that has expired."""
    (recipe := logs / ".recipe.toml").write_text(RECIPE)
    with patch("rollstore.storage.catalog.tables.INDEXED_ROWS", 2):
        rollstore.ingest(logs, path, recipe=recipe)
        upkeep.tag(path, "first")
        upkeep.exclude(path, [3], reason="it slipped")
        with rollstore.writer(path, max_episodes=5) as writer:
            writer.add(episode(5))
    upkeep.gc(path, grace=0)


def prioritized(buffer):
    from rollstore.loaders import Prioritized, SegmentLoader

    return SegmentLoader(buffer, 2, 6, seed=7, sampler=Prioritized())


def write_checkpoint(path):
    """Gives the addresses of the batch that comes after it."""
    from rollstore.loaders import ReplayBuffer

    buffer = ReplayBuffer(14, ring=True)
    for number in range(4):
        buffer.add(episode(number))
    seen = {name: values[0] for name, values in episode(4)["observation"].items()}
    buffer.add_step({"observation": seen, "action": 400, "reward": 1.0}, env="left")
    batch = next(loader := prioritized(buffer))
    loader.update_priorities(batch.episode, batch.start, np.arange(1, 7))
    buffer.checkpoint(path, loader)
    batch = next(loader)
    return batch.episode.tolist(), batch.start.tolist()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_logs(Path(scratch))
        write_store(Path(sys.argv[1], "store"), Path(scratch))
    print(write_checkpoint(Path(sys.argv[1], "checkpoint")))
