"""Clone the behaviour in a store with a small network. Actions may be discrete or continuous.

python examples/train_bc.py STORE
"""

import math
import sys
from itertools import islice

import torch
from torch import nn

import rollstore
from rollstore.loaders import SegmentLoader

STEPS = 400


def batches(episodes):
    fields = ["observation", "action"]
    return SegmentLoader(episodes, length=8, batch_size=64, seed=0, fields=fields, pad="after")


def loss_on(policy, batch):
    # Indexing with the mask leaves the padding out: (segments, steps, ...) -> (real steps, ...).
    output = policy(batch["observation"][batch.mask].float())
    action = batch["action"][batch.mask]
    if action.is_floating_point():
        return nn.functional.mse_loss(output, action.float().reshape(output.shape))
    return nn.functional.cross_entropy(output, action.long().flatten())


def make_policy(store):
    action = store.fields["action"]
    outputs = math.prod(action.shape)
    if "int" in action.dtype:
        outputs = 1 + int(store.statistics("action").max.max())
    inputs = store.fields["observation"].shape[0]
    return nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, outputs))


def main(path):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The network is too small to gain from more.
    store = rollstore.open(path)
    train, val = store.select(split="train"), store.select(split="val")
    # The same batches every time, so that the losses compare. A tiny store may have no val split.
    name, held_out = ("val", val) if len(val) else ("train", train)
    probes = list(islice(batches(held_out), 8))

    policy = make_policy(store)
    optimiser = torch.optim.Adam(policy.parameters(), lr=5e-3)
    for step, batch in enumerate(islice(batches(train), STEPS + 1)):
        if step % 100 == 0:
            with torch.no_grad():
                loss = sum(loss_on(policy, probe) for probe in probes) / len(probes)
            print(f"step {step:4}  {name} loss {loss:.4f}")
        optimiser.zero_grad()
        loss_on(policy, batch).backward()
        optimiser.step()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
