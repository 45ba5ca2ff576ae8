"""Samplers, which choose the episode and start of each segment.

A sampler is a frozen dataclass of settings. Its `bind` gives the `Draws` that do the work.
"""

from rollstore.loaders.samplers.base import Sampler
from rollstore.loaders.samplers.by_episode import ByEpisode
from rollstore.loaders.samplers.epoch import Epoch, Sweep
from rollstore.loaders.samplers.lanes import Lanes
from rollstore.loaders.samplers.mixture import Mixture
from rollstore.loaders.samplers.prioritized import Prioritized
from rollstore.loaders.samplers.recency import Recency
from rollstore.loaders.samplers.uniform import Uniform
from rollstore.loaders.samplers.visit_count import VisitCount

__all__ = [
    "ByEpisode",
    "Epoch",
    "Lanes",
    "Mixture",
    "Prioritized",
    "Recency",
    "Sampler",
    "Sweep",
    "Uniform",
    "VisitCount",
]
