"""From a folder of camera demonstrations to a policy that follows their instructions.

python examples/language_policy.py DEMOS STORE    (DEMOS is from make_camera_demos.py)
"""

import sys

import torch
from torch import nn
from training import DEVICE, fit

import rollstore
from rollstore.loaders import Normalizer, SegmentLoader

CAMERA, TEXT, SIDE, WIDTH = "observation.images.wrist", "meta.instruction", 32, 16


class Policy(nn.Module):
    """The instruction says what to look for, and where that is in the image gives the action."""

    def __init__(self, episodes):
        super().__init__()
        methods = {CAMERA: "standard", "action": "standard"}
        self.normalizer = Normalizer(episodes, methods, axes={CAMERA: (0, 1)})  # By channel.
        self.words = sorted(
            {w for text in episodes.episodes[TEXT].to_pylist() for w in text.split()}
        )
        self.query = nn.Linear(len(self.words), WIDTH)
        self.features = nn.Linear(3, WIDTH)
        self.head = nn.Linear(2, episodes.fields["action"].shape[0])
        self.register_buffer("places", torch.cartesian_prod(*[torch.linspace(-4, 4, SIDE)] * 2))

    def act(self, images, instructions):
        said = [[float(word in text.split()) for word in self.words] for text in instructions]
        query = self.query(torch.tensor(said, device=images.device))
        scores = self.features(images.flatten(1, 2)).relu() @ query[..., None]
        return self.head(scores[..., 0].softmax(1) @ self.places)

    def forward(self, batch):
        batch = self.normalizer(batch)
        actions = self.act(batch[CAMERA][:, 0], batch[TEXT])  # From (segments, 1, 32, 32, 3).
        return (actions - batch["action"][:, 0]).square().mean()


def loader(episodes, batch_size):
    fields, resize = [CAMERA, "action", TEXT], {CAMERA: (SIDE, SIDE)}
    return SegmentLoader(episodes, 1, batch_size, fields=fields, resize=resize, device=DEVICE)


if len(sys.argv) != 3:
    sys.exit(__doc__)
torch.manual_seed(0)
torch.set_num_threads(1)  # The network is too small to gain from more.
rollstore.ingest(sys.argv[1], into=sys.argv[2], workers=1)  # It keeps the JPEG files as they are.
store = rollstore.open(sys.argv[2])
train = store.select(split="train")
policy = Policy(train)
fit(policy, loader(train, 64), steps=400)

# On episodes that it has not seen, the policy needs both the right image and the right words.
batch = next(loader(store.select(split="val"), 256))
print(f"held out: loss {policy(batch):.4f}")
for name, others in {CAMERA: batch[CAMERA].flip(0), TEXT: batch[TEXT][::-1]}.items():
    mixed = batch.copy()
    mixed[name] = others
    print(f"held out, with another step's {name}: loss {policy(mixed):.4f}")
