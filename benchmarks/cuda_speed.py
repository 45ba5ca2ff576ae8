"""Time batches that end up on a GPU, in each placement, beside a gather on the CPU and `.to`.

The data is synthetic, in the shapes of HalfCheetah and of 64x64 Atari frames. Each round ends when
the GPU has finished, so neither prefetching nor queueing hides any work. Without CUDA it does
nothing, unless `--device` names another device.
"""

import argparse
import os
import tempfile

import numpy as np
import torch
from timing import Row, machine, microseconds, print_rows

import rollstore
from rollstore.loaders import SegmentLoader

PEER = "mmap on the CPU, then batch.to(device)"


def state(rng):
    return rng.random((1000, 17), np.float32)


def pixels(rng):
    frames = np.repeat(rng.integers(0, 256, (1, 64, 64, 3), np.uint8), 1000, axis=0)
    frames[np.arange(1000), *rng.integers(0, 64, (2, 1000))] = 255
    return frames


def compare(folder, device, observations, episodes, batch_size, length):
    rng = np.random.default_rng(0)
    with rollstore.writer(folder, flush_steps=10**6) as writer:
        for _ in range(episodes):
            action, reward = rng.random((1000, 6), np.float32), rng.random(1000, np.float32)
            writer.add({"observation": observations(rng), "action": action, "reward": reward})

    def loader(**options):
        return SegmentLoader(rollstore.open(folder), length, batch_size, **options)

    on_cpu = loader(placement="mmap")
    contenders = {PEER: lambda: next(on_cpu).to(device)}
    for where in ("device", "mmap", "compressed")[: 3 if observations is pixels else 2]:
        contenders[f"observation {where}"] = loader(
            placement={"observation": where}, device=device
        ).__next__
    settle = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    print(f"\n{observations.__name__}: {batch_size} segments of {length} steps")
    times = microseconds(contenders, 7, 100, settle)
    print_rows(Row(name, each, PEER, times[PEER]) for name, each in times.items() if name != PEER)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    device = parser.parse_args().device
    if device.type == "cuda" and not torch.cuda.is_available():
        print("Skipped: torch sees no CUDA device.")
        return
    print(machine(), "on", torch.cuda.get_device_name(device) if device.type == "cuda" else device)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ROLLSTORE_CACHE"] = f"{scratch}/cache"
        compare(f"{scratch}/state", device, state, 1000, 256, 32)
        compare(f"{scratch}/pixels", device, pixels, 54, 16, 64)


if __name__ == "__main__":
    main()
