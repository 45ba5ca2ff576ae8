"""Denoise 16 actions, given 2 frames, with the windows that Diffusion Policy uses.

python examples/diffusion_policy.py STORE    (of reach.npz, from make_toy_logs.py)
"""

import torch
from torch import nn
from training import DEVICE, fit, open_train_split

from rollstore.loaders import Normalizer, SegmentLoader

FRAMES, HORIZON, EXECUTED = 2, 16, 8


class Denoiser(nn.Module):
    def __init__(self, episodes):
        super().__init__()
        # It is part of the model, so it is saved with it. Frames reach the device as uint8.
        methods = {"observation": "minmax", "action": "minmax"}
        self.normalizer = Normalizer(episodes, methods, axes={"observation": (0, 1)})
        size = HORIZON * episodes.fields["action"].shape[0]
        self.encoder = nn.Sequential(nn.Flatten(), nn.LazyLinear(32), nn.LayerNorm(32))
        self.net = nn.Sequential(nn.Linear(32 + size + 1, 128), nn.GELU(), nn.Linear(128, size))

    def forward(self, batch):
        batch = self.normalizer(batch)
        context = self.encoder(batch["observation"])  # From (segments, 2, 16, 16, 1).
        actions = batch["action"].flatten(1)  # From (segments, 16, 2).
        level = torch.rand_like(actions[:, :1])
        noisy = (1 - level).sqrt() * actions + level.sqrt() * torch.randn_like(actions)
        return (self.net(torch.cat([context, noisy, level], 1)) - actions).square().mean()


train = open_train_split(__doc__)
loader = SegmentLoader(
    train,
    length=HORIZON,
    batch_size=64,
    fields=["observation", "action"],
    offsets={"observation": range(FRAMES)},  # The other 14 frames are never read.
    pad=(FRAMES - 1, EXECUTED - 1),
    fill="edge",  # So padding is a target like any other step, and needs no mask.
    device=DEVICE,
)
fit(Denoiser(train), loader)
