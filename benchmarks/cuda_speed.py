"""Time batches that end up on a GPU, beside plain torch indexing of tensors that are there.

The data is synthetic, in the shapes of HalfCheetah and of 64x64 Atari frames. Each round ends when
the GPU has finished, so neither prefetching nor queueing hides any work. Without CUDA it does
nothing, unless `--device` names another device.
"""

import argparse
import itertools
import os
import tempfile
from functools import partial

import numpy as np
import torch
from timing import Row, machine, microseconds, print_rows

import rollstore
from rollstore.loaders import ReplayBuffer, SegmentLoader

STEPS = 1000  # In each episode.


def state(rng):
    return rng.random((STEPS, 17), np.float32)


def pixels(rng):
    frames = np.repeat(rng.integers(0, 256, (1, 64, 64, 3), np.uint8), STEPS, axis=0)
    frames[np.arange(STEPS), *rng.integers(0, 64, (2, STEPS))] = 255
    return frames


def stored(folder, observations, episodes, device):
    """A store, and the same fields as tensors on the device."""
    rng = np.random.default_rng(0)
    with rollstore.writer(folder, flush_steps=10**6) as writer:
        for _ in range(episodes):
            action, reward = rng.random((STEPS, 6), np.float32), rng.random(STEPS, np.float32)
            writer.add({"observation": observations(rng), "action": action, "reward": reward})
    store = rollstore.open(folder)
    read = [store.read(number) for number in range(episodes)]
    joined = {name: np.concatenate([each[name] for each in read]) for name in read[0]}
    return store, {name: torch.from_numpy(values).to(device) for name, values in joined.items()}


def indexing(tensors, segments, length):
    """What people write when all fits on the GPU. It does not mind the ends of episodes."""
    rewards = tensors["reward"]
    offsets = torch.arange(length, device=rewards.device)

    def draw():
        rows = torch.randint(len(rewards) - length, (segments, 1), device=rewards.device) + offsets
        return {name: values[rows] for name, values in tensors.items()}

    return draw


def training(width, device):
    """A step of behaviour cloning with a small network, as a function of a batch."""
    layers = torch.nn.Linear(width, 256), torch.nn.ReLU(), torch.nn.Linear(256, 6)
    policy = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.Adam(policy.parameters())

    def step(batch):
        loss = (policy(batch["observation"].flatten(2).float()) - batch["action"]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def beside(work, ours, peer, theirs, device):
    settle = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    calls = 64 if device.type == "cuda" else 4
    times = microseconds({"ours": ours, "theirs": theirs}, 7, calls, settle)
    return Row(work, times["ours"], peer, times["theirs"])


def batches(name, store, tensors, segments, length, device):
    """Training on one batch again and again never waits, so what the loader adds is the wait."""
    step, peer = (
        training(tensors["observation"][0].numel(), device),
        indexing(tensors, segments, length),
    )
    for where in ("device", "mmap"):
        draw = SegmentLoader(store, length, segments, placement=where, device=device).__next__
        work = f"{name}, {segments} x {length}, {where}"
        yield beside(work, draw, "torch indexing", peer, device)
        fed, unfed = lambda draw=draw: step(draw()), partial(step, draw())
        yield beside(f"Training on {work}", fed, "training with no wait", unfed, device)


def online(tensors, envs, device):
    """A step of each environment from tensors on the device, and then a batch."""
    count = len(tensors["reward"]) // envs
    rounds = {n: each[: count * envs].unflatten(0, (count, envs)) for n, each in tensors.items()}
    buffer, turns = ReplayBuffer(count * envs, ring=True, device=device), itertools.count()
    loader, peer = SegmentLoader(buffer, 1, 256, device=device), indexing(tensors, 256, 1)

    def ours():
        turn = next(turns) % count
        buffer.add_steps({name: values[turn] for name, values in rounds.items()})
        next(loader)

    def theirs():
        turn = next(turns) % count
        for values in rounds.values():
            values[turn] = values[turn - 1]
        peer()

    return beside(f"add_steps of {envs:,} and a batch", ours, "torch indexing", theirs, device)


def measure(scratch, device):
    store, tensors = stored(f"{scratch}/state", state, 1000, device)
    yield from batches("state", store, tensors, 256, 1, device)
    yield from batches("state", store, tensors, 256, 32, device)
    yield online(tensors, 1024, device)
    yield from batches("pixels", *stored(f"{scratch}/pixels", pixels, 54, device), 16, 64, device)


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
        print_rows(measure(scratch, device))


if __name__ == "__main__":
    main()
