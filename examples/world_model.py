"""Learn a multi-agent world model, drawing the windows that were seen least.

python examples/world_model.py STORE    (of team.npz, from make_toy_logs.py)
"""

import torch
from torch import nn
from training import DEVICE, fit, masked_mean, open_train_split

from rollstore.loaders import SegmentLoader, VisitCount

WIDTH = 32


class WorldModel(nn.Module):
    """Each agent has a memory of its own, and also sees the mean of the living agents."""

    def __init__(self, size):
        super().__init__()
        self.embed, self.head = nn.LazyLinear(WIDTH), nn.Linear(WIDTH, size + 1)
        self.gru = nn.GRU(2 * WIDTH, WIDTH, batch_first=True)

    def forward(self, batch):
        alive = batch["alive"]  # (segments, steps, agents). It is false on padding too.
        own = self.embed(torch.cat([batch["observation"], batch["action"]], dim=-1))
        team = (own * alive[..., None]).mean(2, keepdim=True).expand_as(own)
        by_agent = torch.cat([own, team], dim=-1).transpose(1, 2).flatten(0, 1)
        hidden = self.gru(by_agent)[0].unflatten(0, (len(own), -1)).transpose(1, 2)
        output, goes_on = self.head(hidden), alive & ~batch["agent_done"]
        moved = (output[..., 1:] - batch["next_observation"]).square().mean(-1)
        rewarded = (output[..., 0] - batch["reward"]).square()
        known = batch.masks["next_observation"][..., None]
        return masked_mean(moved, goes_on & known) + masked_mean(rewarded, alive)


train = open_train_split(__doc__)
loader = SegmentLoader(
    train,
    length=8,
    batch_size=32,
    fields=["observation", "action", "reward", "alive", "agent_done", "next_observation"],
    pad="after",
    sampler=VisitCount(temperature=2),
    device=DEVICE,
)
fit(WorldModel(train.fields["observation"].shape[-1]), loader)
