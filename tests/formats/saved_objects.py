"""What a trainer saves beside its model. `python -m tests.formats.saved_objects FOLDER` writes it.

That is for a new release only. A released one's folder must stay as it was written.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import torch

import rollstore
from rollstore import loaders

SAMPLERS = [
    loaders.Uniform(),
    loaders.ByEpisode("length", around_step=True),
    loaders.ByEpisode([1, 2, 3, 4]),
    loaders.Recency([1, 2]),
    loaders.Mixture([1]),
    loaders.Epoch(drop_last=True),
    loaders.Sweep(),
    loaders.Lanes(),
    loaders.VisitCount(float("inf")),
    loaders.Prioritized(0.5, anneal=10),
]


def loader_of(store, sampler):
    return loaders.SegmentLoader(store, 2, 3, seed=5, sampler=sampler)


def write(store, folder):
    runs = []
    for sampler in SAMPLERS:
        next(loader := loader_of(store, sampler))
        runs.append({"state": loader.state_dict(), "next": next(loader)["action"]})
    torch.save(runs, folder / "loader-states.pt")
    normalizer = loaders.Normalizer(store, {"observation.state": "standard", "action": "minmax"})
    fields = [loaders.NStep(2, 0.9), loaders.Goal(), loaders.ReturnToGo()]
    torch.save({"normalizer": normalizer, "settings": [*SAMPLERS, *fields]}, folder / "objects.pt")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(Path(__file__).with_name("1") / "store", Path(scratch, "store"))
        write(rollstore.open(copy), Path(sys.argv[1]))
