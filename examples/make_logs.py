"""Record CartPole rollouts with Gymnasium, and save them as three different writers would.

python examples/make_logs.py FOLDER
"""

import pickle
import sys
from pathlib import Path

import gymnasium
import numpy as np


def rollouts(count, seed):
    """Episodes of a fair controller that slips on some steps, and so sometimes falls."""
    env, rng = gymnasium.make("CartPole-v1", max_episode_steps=200), np.random.default_rng(seed)
    for _ in range(count):
        observations, steps = [env.reset(seed=int(rng.integers(2**31)))[0]], []
        while not (steps and any(steps[-1][2:])):
            action = int(observations[-1] @ [0.1, 0.3, 3.0, 0.8] > 0)
            action = 1 - action if rng.random() < 0.2 else action
            observation, reward, terminated, truncated, _ = env.step(action)
            observations.append(observation)
            steps.append((action, reward, terminated, truncated))
        yield np.array(observations), *map(np.array, zip(*steps, strict=True))


def save_flat(path, episodes):
    """Flat arrays with end flags and next observations, as D4RL has them."""
    observations, actions, rewards, terminated, truncated = zip(*episodes, strict=True)
    np.savez_compressed(
        path,
        observations=np.concatenate([each[:-1] for each in observations]),
        next_observations=np.concatenate([each[1:] for each in observations]),
        actions=np.concatenate(actions),
        rewards=np.concatenate(rewards),
        terminals=np.concatenate(terminated),
        timeouts=np.concatenate(truncated),
    )


def save_list(path, episodes):
    """A pickled list with a dict for each episode, which has one observation more than actions."""
    keys = ("obs", "acts", "rews", "terminated", "truncated")
    path.write_bytes(pickle.dumps([dict(zip(keys, each, strict=True)) for each in episodes]))


def save_with_filler(path, episodes):
    """Flat arrays in which each last state repeats, with its flag set, to fill a block."""
    log = {key: [] for key in ("states", "actions", "rewards", "terminated", "truncated")}
    for observations, actions, rewards, terminated, truncated in episodes:
        filler = (0, -len(actions) % 16)
        log["states"].append(np.pad(observations[:-1], (filler, (0, 0)), "edge"))
        log["actions"].append(np.pad(actions, filler))
        log["rewards"].append(np.pad(rewards, filler))
        log["terminated"].append(np.pad(terminated, filler, "edge"))
        log["truncated"].append(np.pad(truncated, filler, "edge"))
    np.savez(path, **{key: np.concatenate(pieces) for key, pieces in log.items()})


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    save_flat(folder / "flat.npz", rollouts(40, seed=1))
    save_list(folder / "episodes.pkl", rollouts(40, seed=2))
    save_with_filler(folder / "with_filler.npz", rollouts(40, seed=3))
    print(f"Wrote three logs of 40 episodes each to {folder}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
