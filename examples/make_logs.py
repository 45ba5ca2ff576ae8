"""Record CartPole rollouts with Gymnasium, and save them as three different writers would.

python examples/make_logs.py FOLDER

Beside each log lies a video with a frame for each of its rows, which becomes the field camera.main.
"""

import pickle
import sys
from pathlib import Path

import av
import gymnasium
import numpy as np

HEIGHT, WIDTH = 48, 96


def rollouts(count, seed):
    """Episodes of a controller that minds only the pole, and so sometimes runs off the track."""
    env, rng = gymnasium.make("CartPole-v1", max_episode_steps=200), np.random.default_rng(seed)
    for _ in range(count):
        start, _ = env.reset(seed=int(rng.integers(2**31)), options={"low": -0.2, "high": 0.2})
        observations, steps = [start], []
        while not (steps and any(steps[-1][2:])):
            action = int(observations[-1] @ [0, 0, 2, 1] > 0)
            observation, reward, terminated, truncated, _ = env.step(action)
            observations.append(observation)
            steps.append((action, reward, terminated, truncated))
        yield np.array(observations), *map(np.array, zip(*steps, strict=True))


def photograph(observation):
    position, _, angle, _ = observation
    image = np.full((HEIGHT, WIDTH, 3), 240, np.uint8)
    middle, pole = round(WIDTH / 2 + 16 * position), np.arange(30)
    image[42] = 120  # The track.
    image[38:45, middle - 7 : middle + 8] = (40, 60, 110)
    for edge in (-1, 0, 1):
        image[37 - pole, np.int64(middle + edge + 0.5 + np.tan(angle) * pole)] = (220, 120, 40)
    return image


def save_video(path, observations):
    with av.open(path, "w") as file:
        stream = file.add_stream("h264", rate=50, options={"g": "50", "preset": "ultrafast"})
        stream.height, stream.width = HEIGHT, WIDTH
        for observation in np.concatenate(observations):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(photograph(observation), "rgb24")))
        file.mux(stream.encode())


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
    save_video(path.with_suffix(".mp4"), [each[:-1] for each in observations])


def save_list(path, episodes):
    """A pickled list with a dict for each episode, which has one observation more than actions."""
    keys = ("obs", "acts", "rews", "terminated", "truncated")
    path.write_bytes(pickle.dumps([dict(zip(keys, each, strict=True)) for each in episodes]))
    save_video(path.with_suffix(".mp4"), [observations[:-1] for observations, *_ in episodes])


def save_with_filler(path, episodes):
    """Flat arrays in which each last state repeats, with its flag set, to fill a block."""
    log = {key: [] for key in ("states", "actions", "rewards", "terminated", "truncated")}
    for observations, actions, rewards, terminated, truncated in episodes:
        filler = (0, -len(actions) % 50)
        log["states"].append(np.pad(observations[:-1], (filler, (0, 0)), "edge"))
        log["actions"].append(np.pad(actions, filler))
        log["rewards"].append(np.pad(rewards, filler))
        log["terminated"].append(np.pad(terminated, filler, "edge"))
        log["truncated"].append(np.pad(truncated, filler, "edge"))
    np.savez(path, **{key: np.concatenate(pieces) for key, pieces in log.items()})
    save_video(path.with_suffix(".mp4"), log["states"])


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    save_flat(folder / "flat.npz", rollouts(40, seed=1))
    save_list(folder / "episodes.pkl", list(rollouts(40, seed=2)))
    save_with_filler(folder / "with_filler.npz", rollouts(40, seed=3))
    print(f"Wrote three logs of 40 episodes each, and their videos, to {folder}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
