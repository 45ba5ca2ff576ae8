"""Time `next(loader)` beside TorchRL's SliceSampler, on the same data and interleaved in one run.

Every contender draws fresh random segments of the same five fields. They take turns in rounds, so
that a slow spell of the machine falls on all of them. The figure is the median over the rounds.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import torch
import torchrl
from halfcheetah import halfcheetah_log
from tensordict import TensorDict
from timing import machine, microseconds, print_table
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

        def loader(episodes=store, length=LENGTH, **options):
            return SegmentLoader(episodes, length, SEGMENTS, placement="mmap", **options)

        plain = loader()
        contenders = {
            PEER: torchrl_sampler(log),
            "rollstore": plain.__next__,
            'rollstore, pad="both"': loader(pad="both").__next__,
            "rollstore, a selection of half": loader(store.select(fraction=0.5)).__next__,
            "rollstore, length=1": loader(length=1).__next__,
            "One contiguous copy of as many bytes": contiguous_copy(
                sum(values.nbytes for values in next(plain).values())
            ),
        }
        times = microseconds(contenders, args.rounds, args.batches)

    print(f"{SEGMENTS} segments of {LENGTH} steps from {store.num_steps:,} steps of HalfCheetah-v5")
    print(f"{machine()}, TorchRL {torchrl.__version__}\n")
    print_table(times, PEER)


if __name__ == "__main__":
    main()
