"""This process's place among those that train together."""

import os

import torch.distributed as distributed

from rollstore.arguments import whole_number
from rollstore.errors import UsageError


def rank_and_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None and world_size is None:
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        if "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1":
            raise UsageError(
                "This process is one of several ranks, and torch.distributed is not set up yet, so "
                "all would draw the same batches. Build the loader after init_process_group, or "
                "give rank and world_size."
            )
        return 0, 1
    if rank is None or world_size is None:
        raise UsageError("Give both rank and world_size, or neither.")
    if whole_number("rank", rank, 0) >= whole_number("world_size", world_size, 1):
        raise UsageError(f"rank must be below world_size={world_size}, and is {rank}.")
    return int(rank), int(world_size)
