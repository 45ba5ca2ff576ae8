"""Taking priorities from a trainer, in whatever form it has them."""

from typing import Any

import numpy as np
import torch

from rollstore.episode import Values
from rollstore.errors import UsageError
from rollstore.loaders.population import join_key
from rollstore.loaders.samplers.base import Draws
from rollstore.loaders.samplers.prioritized import PriorityDraws


def set_priorities(draws: Draws, source: Any, episode: Any, start: Any, priority: Any) -> int:
    if not isinstance(draws, PriorityDraws):
        raise UsageError("Only a loader with sampler=Prioritized() has priorities.")
    if source is None and draws.space.population.source_count > 1:
        raise UsageError("The loader has several stores, so give source=batch.source as well.")
    sources, episodes, starts = map(_flat, (0 if source is None else source, episode, start))
    priorities = _flat(priority)
    if any(values.dtype.kind not in "iu" for values in (sources, episodes, starts) if values.size):
        raise UsageError("Addresses are integers. Give batch.episode, batch.start, priorities.")
    if len(starts) != len(episodes) or {len(sources), len(priorities)} - {1, len(episodes)}:
        raise UsageError(
            f"There are {len(episodes):,} episodes, {len(starts):,} starts and "
            f"{len(priorities):,} priorities. Give one of each for a segment: reduce an error for "
            "each step with max or mean."
        )
    keys = join_key(sources.astype(np.int64), episodes.astype(np.int64))
    priorities = priorities + np.zeros(keys.shape)
    return draws.update(keys, starts.astype(np.int64), priorities)


def _flat(values: Any) -> Values:
    if isinstance(values, torch.Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values).reshape(-1)
