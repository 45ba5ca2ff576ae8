"""Predict the next observation with a GRU whose state carries over from batch to batch.

python examples/recurrent_lanes.py STORE    (of the logs from make_logs.py)
"""

import torch
from torch import nn
from training import DEVICE, fit, masked_mean, open_train_split

from rollstore.loaders import Lanes, Normalizer, SegmentLoader

LANES, WIDTH = 16, 32


class Predictor(nn.Module):
    def __init__(self, episodes):
        super().__init__()
        size = episodes.fields["observation"].shape[0]
        self.normalizer = Normalizer(episodes)  # It scales next_observation too.
        self.gru, self.head = nn.GRU(size + 1, WIDTH, batch_first=True), nn.Linear(WIDTH, size)
        self.register_buffer("state", torch.zeros(1, LANES, WIDTH), persistent=False)

    def forward(self, batch):
        batch = self.normalizer(batch)
        inputs = torch.cat([batch["observation"], batch["action"][..., None]], dim=-1)
        # An episode only ever begins at the first step of a segment.
        outputs, state = self.gru(inputs, self.state * ~batch["is_first"][:, :1])
        self.state = state.detach()
        errors = (self.head(outputs) - batch["next_observation"]).square().mean(-1)
        # This mask also leaves out the last step of episodes whose log has no final observation.
        return masked_mean(errors, batch.masks["next_observation"])


train = open_train_split(__doc__)
loader = SegmentLoader(
    train,
    length=16,
    batch_size=LANES,
    fields=["observation", "action", "next_observation"],
    sampler=Lanes(),
    device=DEVICE,
)
fit(Predictor(train), (batch for epoch in range(100) for batch in loader))
