"""This process's rank among those that train together."""

from typing import NamedTuple

import torch.distributed as distributed

from rollstore.arguments import whole_number
from rollstore.errors import UsageError


class RankGroup(NamedTuple):
    rank: int
    world_size: int


SINGLE_PROCESS = RankGroup(rank=0, world_size=1)


def joined_group() -> RankGroup | None:
    """The group of `torch.distributed`, or None until that is set up."""
    if distributed.is_available() and distributed.is_initialized():
        return RankGroup(distributed.get_rank(), distributed.get_world_size())
    return None


def given_group(rank: int | None, world_size: int | None) -> RankGroup | None:
    """The group that a loader's arguments name, or None if they leave it out."""
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise UsageError("Give both rank and world_size, or neither.")
    if whole_number("rank", rank, 0) >= whole_number("world_size", world_size, 1):
        raise UsageError(f"rank must be below world_size={world_size}, and is {rank}.")
    return RankGroup(int(rank), int(world_size))
