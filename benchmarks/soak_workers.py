"""The processes of the soak test. Each loops until it is killed, and keeps notes in a file."""

import itertools
import os
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import rollstore
from rollstore import upkeep
from rollstore.loaders import SegmentLoader

CAP = 300  # Episodes.
STEPS = 100


def episode(serial):
    """Its actions name it, and its observations follow from them, so any step can be checked."""
    action = serial * STEPS + np.arange(STEPS)
    return {
        "observation": observation_at(action),
        "action": action,
        "truncated": np.arange(STEPS) == STEPS - 1,
        "serial": serial,
    }


def observation_at(action):
    return (action[..., None] * np.arange(1, 33) % 65_521).astype(np.float32)


def note(folder, kind, value):
    with (folder / "notes").open("a") as file:  # Short appends are atomic.
        file.write(f"{time.time()}\t{kind}\t{value}\n")


@contextmanager
def timed(folder, kind):
    """CPU time, which other processes disturb less than they do the clock."""
    began = time.process_time()
    yield
    note(folder, f"{kind} (CPU ms)", 1000 * (time.process_time() - began))


def write(folder: Path):
    writer = rollstore.writer(folder / "store", max_episodes=CAP)
    for serial in itertools.count(os.getpid() * 100_000):
        with timed(folder, "A writer's commit"):
            writer.add(episode(serial))
            writer.flush()
        note(folder, "acknowledged", serial)
        time.sleep(0.5)


def train(folder: Path):
    fields = ["observation", "action", "meta.serial"]
    loader = SegmentLoader(rollstore.open(folder / "store"), 8, 64, fields=fields)
    while True:
        with timed(folder, "A refresh"):
            loader.refresh()
        batch = next(loader)
        action = batch["action"].numpy()
        assert np.array_equal(action[:, 0] // STEPS, batch["meta.serial"])
        assert np.array_equal(batch["observation"], observation_at(action))
        time.sleep(1)


def maintain(folder: Path):
    while True:
        with timed(folder, "compact"):
            upkeep.compact(folder / "store")
        with timed(folder, "gc"):
            upkeep.gc(folder / "store", grace="5s")
        time.sleep(4)
