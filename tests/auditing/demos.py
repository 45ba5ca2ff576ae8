"""Demonstrations of a robot arm, clean and with planted faults."""

import numpy as np

import rollstore

STEPS = 100


def demonstration(seed, steps=STEPS, cameras=True):
    """An arm of six smooth joints and a binary gripper, and two cameras that see a moving spot."""
    rng = np.random.default_rng(seed)
    time = np.arange(steps)[:, None] / STEPS
    joints = np.sin(rng.uniform(3, 6, 6) * time + rng.uniform(0, 6, 6))
    gripper = (time % 1 > rng.uniform(0.2, 0.4)) & (time % 1 < rng.uniform(0.6, 0.8))
    action = np.hstack([joints + rng.normal(0, 0.003, joints.shape), gripper]).astype("f4")
    observation = {"state": action + rng.normal(0, 0.002, action.shape).astype("f4")}
    for number, name in enumerate(["top", "wrist"] * cameras):
        x, y = np.meshgrid(*[np.linspace(-1, 1, 16)] * 2)
        across, down = joints.T[2 * number : 2 * number + 2, :, None, None]
        spot = np.exp(-4 * ((x - across) ** 2 + (y - down) ** 2))
        observation[name] = (30 + 200 * spot[..., None] * [1, 0.5, 0.2]).astype("u1")
    reward = rng.uniform(0, 1, steps).astype("f4")
    return {"observation": observation, "action": action, "reward": reward}


def store_of(path, demos, recipe=None):
    with rollstore.writer(path, recipe=recipe) as writer:
        for each in demos:
            steps = len(each["action"])
            writer.add(each | {"truncated": np.arange(steps) == steps - 1})
    return rollstore.open(path)


def spoiled():
    demos = [demonstration(seed) for seed in range(50)]
    demos[3]["observation"]["top"][40:] = demos[3]["observation"]["top"][40]
    demos[11]["observation"]["wrist"][:] = 0
    demos[20]["action"][30:70, :6] += np.random.default_rng(0).normal(0, 0.2, (40, 6))
    demos[34]["action"][:, 6] = 0
    demos[47]["action"][62, 2] += 3
    return demos
