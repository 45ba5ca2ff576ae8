"""Time `next(loader)` beside TorchRL's SliceSampler, on the same data and interleaved in one run.

Every contender draws fresh random segments of the same five fields. They take turns in rounds, so
that a slow spell of the machine falls on all of them. The figure is the median over the rounds.
"""

import argparse
import os
import platform
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torchrl
from halfcheetah import halfcheetah_log
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ReplayBuffer, SliceSampler

import rollstore
from rollstore.loaders import SegmentLoader

SEGMENTS, LENGTH = 256, 32
PEER = "TorchRL SliceSampler (RAM, cache_values=True)"


def torchrl_sampler(log):
    with np.load(log) as arrays:
        steps = {key: torch.from_numpy(arrays[key]) for key in arrays}
    rows = len(steps["rewards"])
    # Every HalfCheetah episode ends by timeout, so TorchRL needs no sixth field to find the ends.
    assert not steps["terminals"].any()
    buffer = ReplayBuffer(
        storage=LazyTensorStorage(rows),
        sampler=SliceSampler(
            slice_len=LENGTH, end_key="timeouts", cache_values=True, truncated_key=None
        ),
        batch_size=SEGMENTS * LENGTH,
    )
    buffer.extend(TensorDict(steps, batch_size=[rows]))
    batch = buffer.sample().reshape(SEGMENTS, LENGTH)
    assert not batch["timeouts"][:, :-1].any(), "a slice crosses the end of an episode"
    return buffer.sample


def contiguous_copy(size):
    source = np.ones(size, np.uint8)
    return source.copy


def microseconds(contenders, rounds, batches):
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, draw in contenders.items():
            start = time.perf_counter()
            for _ in range(batches):
                draw()
            times[name].append((time.perf_counter() - start) / batches * 1e6)
    return {name: samples[1:] for name, samples in times.items()}  # The first round warms up.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--batches", type=int, default=320, help="in each round")
    parser.add_argument("--data", type=Path, default=Path("build/bench"))
    args = parser.parse_args()

    log = halfcheetah_log(args.data, args.steps)
    with tempfile.TemporaryDirectory(dir=args.data) as scratch:
        os.environ["ROLLSTORE_CACHE"] = f"{scratch}/cache"
        rollstore.ingest([log], into=f"{scratch}/store")
        store = rollstore.open(f"{scratch}/store")
        plain = SegmentLoader(store, LENGTH, SEGMENTS, placement="mmap")
        padded = SegmentLoader(store, LENGTH, SEGMENTS, placement="mmap", pad="both")
        contenders = {
            PEER: torchrl_sampler(log),
            "rollstore": lambda: next(plain),
            'rollstore, pad="both"': lambda: next(padded),
            "One contiguous copy of as many bytes": contiguous_copy(
                sum(values.nbytes for values in next(plain).values())
            ),
        }
        times = microseconds(contenders, args.rounds, args.batches)

    print(f"{SEGMENTS} segments of {LENGTH} steps from {store.num_steps:,} steps of HalfCheetah-v5")
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, {torch.get_num_threads()} torch threads; "
        f"torch {torch.__version__}, TorchRL {torchrl.__version__}, NumPy {np.__version__}\n"
    )
    print(f"{'':48}{'us a batch':>12}{'range':>16}{'speed-up':>10}")
    for name, samples in times.items():
        median, spread = statistics.median(samples), f"{min(samples):,.0f}-{max(samples):,.0f}"
        print(
            f"{name:48}{median:12,.0f}{spread:>16}{statistics.median(times[PEER]) / median:9.1f}x"
        )


if __name__ == "__main__":
    main()
