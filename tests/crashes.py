"""Killing a process that changes a store, and checking what it leaves.

`python -m tests.crashes 200` kills at that many random moments. The tests kill at each write step.
"""

import multiprocessing
import pickle
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import rollstore
from rollstore import upkeep
from rollstore.upkeep import verify
from tests.support import episodes

OPERATIONS = {
    "ingest": lambda folder: rollstore.ingest(folder / "logs", folder / "store", workers=1),
    "compact": lambda folder: upkeep.compact(folder / "store"),
    "gc": lambda folder: upkeep.gc(folder / "store", grace=0),
}


def start(function, *arguments):
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    return child


def outline(folder):
    store = rollstore.open(folder / "store")
    return store.version, store.episodes.to_pylist()


class Trial:
    """A store with work waiting for each operation, and what it is like before and after one."""

    def __init__(self, scratch, operation, steps=3):
        self.folder, self._saved, self.run = (
            scratch / "work",
            scratch / "saved",
            OPERATIONS[operation],
        )
        (self.folder / "logs").mkdir(parents=True)
        for number in range(4):
            if number:
                OPERATIONS["ingest"](self.folder)
            log = pickle.dumps(episodes(steps, steps + 1, first=2 * number))
            (self.folder / "logs" / f"{number}.pkl").write_bytes(log)
        if operation == "gc":
            OPERATIONS["compact"](self.folder)
        shutil.copytree(self.folder / "store", self._saved)
        self.old, began = outline(self.folder), time.perf_counter()
        self.run(self.folder)
        self.seconds, self.new = time.perf_counter() - began, outline(self.folder)

    def reset(self):
        shutil.rmtree(self.folder / "store")
        shutil.copytree(self._saved, self.folder / "store")

    def check(self):
        """The store is whole, at the old or the new version, and a rerun converges."""
        found = outline(self.folder)
        assert found in (self.old, self.new)
        assert verify(self.folder / "store")["problems"] == []
        self.run(self.folder)
        assert outline(self.folder) == self.new
        return "new" if found != self.old else "old"


def random_kills(count):
    rng, outcomes = random.Random(0), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        trials = {name: Trial(Path(scratch, name), name, steps=20_000) for name in OPERATIONS}
        while outcomes.total() < count:
            trial = trials[name := rng.choice(["ingest", "ingest", "compact", "gc"])]
            trial.reset()
            child = start(trial.run, trial.folder)
            time.sleep(rng.uniform(0, 2 * trial.seconds))
            child.kill()
            child.join()
            assert child.exitcode in (0, -9)
            left = trial.check()
            outcomes[f"{name}, left at the {left} version"] += child.exitcode == -9
    return +outcomes


if __name__ == "__main__":
    for outcome, kills in sorted(random_kills(int(sys.argv[1])).items()):
        print(f"{kills:4} kills in {outcome}")
