"""The benchmark's data: HalfCheetah-v5 under a random policy, simulated once and kept as an NPZ."""

from pathlib import Path

import gymnasium
import numpy as np


def halfcheetah_log(folder: Path, steps: int) -> Path:
    path = folder / f"halfcheetah-{steps}.npz"
    if path.exists():
        return path
    print(f"Simulating {steps:,} steps of HalfCheetah-v5")
    env = gymnasium.make("HalfCheetah-v5")
    env.action_space.seed(0)
    log = {
        "observations": np.empty((steps, *env.observation_space.shape), np.float32),
        "actions": np.empty((steps, *env.action_space.shape), np.float32),
        "rewards": np.empty(steps, np.float32),
        "terminals": np.empty(steps, bool),
        "timeouts": np.empty(steps, bool),
    }
    observation, _ = env.reset(seed=0)
    for row in range(steps):
        action = env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        step = (observation, action, reward, terminated, truncated)
        for column, value in zip(log.values(), step, strict=True):
            column[row] = value
        observation = env.reset()[0] if terminated or truncated else following
    folder.mkdir(parents=True, exist_ok=True)
    draft = path.with_name("draft.npz")
    np.savez(draft, **log)
    return draft.replace(path)
