"""This process's place among those that train together."""

import torch.distributed as distributed

from rollstore.arguments import whole_number
from rollstore.errors import UsageError


def joined_group() -> tuple[int, int] | None:
    """The rank and the world's size, once `torch.distributed` is set up."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def given_group(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise UsageError("Give both rank and world_size, or neither.")
    if whole_number("rank", rank, 0) >= whole_number("world_size", world_size, 1):
        raise UsageError(f"rank must be below world_size={world_size}, and is {rank}.")
    return int(rank), int(world_size)
