"""Time the first 100 and the last 100 of 20,000 adds, to a writer and to a replay buffer.

An episode is 100 steps of HalfCheetah's shapes, so a writer commits once in each 100 adds, and that
is counted. Each contender starts afresh in each round, and the figures are the median round's.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import machine

import rollstore
from rollstore.loaders import ReplayBuffer

EPISODES, MEASURED, STEPS = 20_000, 100, 100
CONTENDERS = {
    "writer": rollstore.writer,
    "writer, max_episodes=5,000": lambda path: rollstore.writer(path, max_episodes=5000),
    "buffer, unbounded": lambda path: ReplayBuffer(),
    "buffer of 500,000 steps": lambda path: ReplayBuffer(500_000),
    "ring of 500,000 steps": lambda path: ReplayBuffer(500_000, ring=True),
}


def episodes(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield {
            "observation": rng.random((STEPS + 1, 17), np.float32),
            "action": rng.random((STEPS, 6), np.float32),
            "reward": rng.random(STEPS, np.float32),
            "truncated": np.arange(STEPS) == STEPS - 1,
        }


def add_times(sink, count):
    times = []
    for episode in episodes(count):
        start = time.perf_counter()
        sink.add(episode)
        times.append((time.perf_counter() - start) * 1e6)
    return np.array(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=Path, default=Path("build/bench"))
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)

    figures = {name: [] for name in CONTENDERS}
    for _ in range(args.rounds):
        for name, make in CONTENDERS.items():
            with tempfile.TemporaryDirectory(dir=args.data) as scratch:
                add_times(make(f"{scratch}/warm-up"), MEASURED)
                times = add_times(make(f"{scratch}/store"), EPISODES)
            figures[name].append((times[:MEASURED].mean(), times[-MEASURED:].mean(), times.mean()))
    print(f"{machine()}\n\n{'us an add':30}{'first 100':>10}{'last 100':>10}{'all':>8}{'ratio':>8}")
    for name, rounds in figures.items():
        first, last, mean = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:30}{first:10,.0f}{last:10,.0f}{mean:8,.0f}{last / first:8.2f}")


if __name__ == "__main__":
    main()
