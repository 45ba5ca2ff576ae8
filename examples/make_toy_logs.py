"""Simulate two toy tasks, for the examples that need frames or several agents.

python examples/make_toy_logs.py FOLDER

FOLDER/reach.npz has a dot that steers to the middle of a 16x16 frame. FOLDER/team.npz has three
agents on a line, logged as MAMBA does: an agent that falls off leaves absorbing rows.
"""

import sys
from pathlib import Path

import numpy as np


def reach(rng):
    position, frames, actions = rng.uniform(-1, 1, 2), [], []
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 16)] * 2), axis=-1)
    while len(actions) < 4 or np.abs(position).max() > 0.05:
        frames.append(255 * np.exp(-20 * np.square(grid - position).sum(-1, keepdims=True)))
        actions.append(-0.1 * position + rng.normal(0, 0.005, 2))
        position = position + actions[-1]
    last = np.arange(len(actions)) == len(actions) - 1
    return {"observations": np.uint8(frames), "actions": np.float32(actions), "terminals": last}


def team(rng, agents=3):
    position, fallen, rows, filler = (
        rng.uniform(-0.5, 0.5, (agents, 1)),
        np.zeros((agents, 1)),
        [],
        0,
    )
    while filler < 2:
        filler += fallen.all()
        action, was = rng.integers(0, 2, (agents, 1)) * (1 - fallen), fallen
        observation, position = position * (1 - was), position + 0.5 * action - 0.25
        fallen = np.maximum(was, np.abs(position) > 1)
        rows.append((observation, action, 1 - fallen, fallen, was))
    keys = ("observations", "actions", "rewards", "dones", "fakes")
    return dict(zip(keys, map(np.float32, zip(*rows, strict=True)), strict=True))


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for task in (reach, team):
        episodes = [task(rng) for _ in range(100)]
        log = {key: np.concatenate([each[key] for each in episodes]) for key in episodes[0]}
        np.savez_compressed(folder / f"{task.__name__}.npz", **log)
    print(f"Wrote reach.npz and team.npz to {folder}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
