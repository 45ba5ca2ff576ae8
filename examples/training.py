"""The part of the examples that has nothing to do with loading."""

import sys
from itertools import islice

import torch

import rollstore

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def open_train_split(usage):
    if len(sys.argv) != 2:
        sys.exit(usage)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The networks are too small to gain from more.
    return rollstore.open(sys.argv[1]).select(split="train")


def masked_mean(losses, mask):
    """Padding and filler count for nothing. Indexing by the mask would make a GPU wait."""
    return (losses * mask).sum() / mask.sum().clamp(min=1)


def fit(model, batches, steps=200):
    """Train a model whose `forward` takes a batch and gives its loss."""
    optimiser, recent = torch.optim.Adam(model.to(DEVICE).parameters(), lr=3e-3), []
    for step, batch in enumerate(islice(batches, steps), 1):
        optimiser.zero_grad()
        loss = model(batch)
        loss.backward()
        optimiser.step()
        recent.append(loss.detach())
        if step == 10 or step % 50 == 0:
            print(f"step {step:4}  loss {torch.stack(recent).mean():.4f}")
            recent = []
