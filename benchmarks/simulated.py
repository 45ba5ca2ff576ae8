"""The benchmarks' data: simulators under a random policy, run once and kept as NPZ files."""

from functools import wraps

import gymnasium
import numpy as np
from PIL import Image

GAMES = ("MsPacman", "Breakout", "Seaquest")


def kept(simulate):
    @wraps(simulate)
    def log(folder, steps):
        path = folder / f"{simulate.__name__}-{steps}.npz"
        if not path.exists():
            print(f"Simulating {steps:,} steps of {simulate.__name__}", flush=True)
            folder.mkdir(parents=True, exist_ok=True)
            np.savez(draft := folder / "draft.npz", **simulate(steps))
            draft.replace(path)
        return path

    return log


def rollout(env, steps, seen):
    env.action_space.seed(0)
    observation, rows = env.reset(seed=0)[0], []
    for step in range(steps):
        action = env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        cut = truncated or (step == steps - 1 and not terminated)
        rows.append((seen(observation), action, np.float32(reward), terminated, cut))
        observation = env.reset()[0] if terminated or truncated else following
    keys = ("observations", "actions", "rewards", "terminals", "timeouts")
    return dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True))


@kept
def halfcheetah(steps):
    return rollout(gymnasium.make("HalfCheetah-v5"), steps, np.float32)


@kept
def atari(steps):
    """64x64 RGB frames, with a third of the steps from each game."""
    import ale_py

    def shrunk(frame):
        return np.asarray(Image.fromarray(frame).resize((64, 64), Image.Resampling.BOX))

    gymnasium.register_envs(ale_py)
    logs = [rollout(gymnasium.make(f"ALE/{game}-v5"), steps // 3, shrunk) for game in GAMES]
    return {key: np.concatenate([log[key] for log in logs]) for key in logs[0]}


def arrays(path):
    with np.load(path) as log:
        return dict(log)


def with_sensor_noise(log):
    """As from a camera, so that the frames barely compress."""
    noise = np.random.default_rng(0).integers(0, 32, log["observations"].shape, np.uint8)
    return log | {"observations": log["observations"] // 8 * 7 + noise}


def in_episodes_of(log, length):
    return log | {"timeouts": np.arange(len(log["timeouts"])) % length == length - 1}


def repeated(log, times):
    """With the actions shifted in each copy, so that no recording repeats."""
    copies = {key: np.concatenate([values] * times) for key, values in log.items()}
    shifts = np.repeat(np.arange(times, dtype=np.float32), len(log["rewards"]))
    return copies | {"actions": copies["actions"] + shifts[:, None]}
