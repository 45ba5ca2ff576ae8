"""Training batches from a store or a replay buffer.

A sampler draws addresses, each of which is an episode and a start step. A window turns them into
rows and masks, and one gather copies the rows from wherever a field is placed. The three are
independent of each other.
"""

from rollstore.loaders.batch import Batch
from rollstore.loaders.dataset import SegmentDataset
from rollstore.loaders.fields import Goal, NStep, RelativeAction, ReturnToGo
from rollstore.loaders.loader import SegmentLoader
from rollstore.loaders.normalizer import Normalizer
from rollstore.loaders.replay import ReplayBuffer
from rollstore.loaders.samplers import (
    ByEpisode,
    Epoch,
    Lanes,
    Mixture,
    Prioritized,
    Recency,
    Sweep,
    Uniform,
    VisitCount,
)

__all__ = [
    "Batch",
    "ByEpisode",
    "Epoch",
    "Goal",
    "Lanes",
    "Mixture",
    "NStep",
    "Normalizer",
    "Prioritized",
    "Recency",
    "RelativeAction",
    "ReplayBuffer",
    "ReturnToGo",
    "SegmentDataset",
    "SegmentLoader",
    "Sweep",
    "Uniform",
    "VisitCount",
]
