"""Collect CartPole steps and learn Q-values from them in one loop, with prioritised replay.

python examples/collect_and_train.py FOLDER

FOLDER/archive gets every episode, and FOLDER/buffer a checkpoint of the replay buffer.
"""

import copy
import sys
from pathlib import Path

import gymnasium
import torch
from torch import nn

import rollstore
from rollstore.gymnasium import record
from rollstore.loaders import Batch, NStep, Prioritized, ReplayBuffer, SegmentLoader

STEPS, ENVS = 2000, 4


def td_errors(q, target, batch):
    with torch.no_grad():  # The discount is 0 after a fall, and not after the time limit.
        ahead = target(batch["n_step_observation"]).amax(1)
        wanted = (batch["n_step_return"] + batch["n_step_discount"] * ahead).float()
    return q(batch["observation"]).gather(1, batch["action"][:, None])[:, 0] - wanted


def main(folder):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The network is too small to gain from more.
    q = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
    optimiser = torch.optim.Adam(q.parameters(), lr=2e-3)
    buffer = ReplayBuffer(capacity=5000)
    loader = SegmentLoader(
        buffer,
        length=1,
        batch_size=64,
        fields=["observation", "action", NStep(5, discount=0.98)],
        sampler=Prioritized(anneal=STEPS),
        transform=Batch.squeeze,
    )
    with rollstore.writer(folder / "archive") as archive:
        envs = record(record(gymnasium.make_vec("CartPole-v1", ENVS, "sync"), buffer), archive)
        observations, _ = envs.reset(seed=0)
        for step in range(STEPS):
            greedy = q(torch.from_numpy(observations)).argmax(1)
            explores = torch.rand(ENVS) < max(1 - step / 1000, 0.05)
            actions = torch.where(explores, torch.randint(2, (ENVS,)), greedy)
            observations, *_ = envs.step(actions.numpy())
            if step % 100 == 0:
                target = copy.deepcopy(q)

            batch = next(loader)
            errors = td_errors(q, target, batch)
            loader.update_priorities(batch.episode, batch.start, errors.abs() + 0.01)
            optimiser.zero_grad()
            (batch.weight * errors.square()).mean().backward()
            optimiser.step()
        envs.close()
    buffer.checkpoint(folder / "buffer", loader)

    returns = rollstore.open(folder / "archive").episodes["return"].to_numpy()
    print(f"mean return of the first 20 episodes {returns[:20].mean():.1f}")
    print(f"mean return of the last 20 episodes {returns[-20:].mean():.1f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
