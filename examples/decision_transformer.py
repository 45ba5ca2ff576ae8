"""Train a small Decision Transformer on discrete actions.

python examples/decision_transformer.py STORE    (of the logs from make_logs.py)
"""

import torch
from torch import nn
from training import DEVICE, fit, masked_mean, open_train_split

from rollstore.loaders import ByEpisode, Normalizer, ReturnToGo, SegmentLoader

CONTEXT, WIDTH = 10, 32


class DecisionTransformer(nn.Module):
    def __init__(self, episodes):
        super().__init__()
        actions = int(episodes.statistics("action").max) + 1
        self.normalizer, self.best = (
            Normalizer(episodes),
            episodes.episodes["return"].to_numpy().max(),
        )
        self.time = nn.Embedding(episodes.episodes["length"].to_numpy().max(), WIDTH)
        self.returns, self.states = nn.Linear(1, WIDTH), nn.LazyLinear(WIDTH)
        self.actions, self.head = nn.Embedding(actions, WIDTH), nn.Linear(WIDTH, actions)
        self.block = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, 0, batch_first=True)
        self.register_buffer("causal", nn.Transformer.generate_square_subsequent_mask(3 * CONTEXT))

    def forward(self, batch):
        tokens = [
            self.returns(batch["return_to_go"][..., None].float() / self.best),
            self.states(self.normalizer(batch)["observation"]),
            self.actions(batch["action"]),
        ]
        tokens = torch.stack(tokens, dim=2) + 0.1 * self.time(batch["timestep"])[:, :, None]
        # Padding comes last, so the causal mask already hides it from the real steps.
        logits = self.head(self.block(tokens.flatten(1, 2), self.causal)[:, 1::3])
        losses = nn.functional.cross_entropy(logits.mT, batch["action"], reduction="none")
        return masked_mean(losses, batch.mask)


train = open_train_split(__doc__)
loader = SegmentLoader(
    train,
    length=CONTEXT,
    batch_size=32,
    fields=["observation", "action", "timestep", ReturnToGo()],
    pad="after",
    sampler=ByEpisode("length"),
    device=DEVICE,
)
fit(DecisionTransformer(train), loader)
