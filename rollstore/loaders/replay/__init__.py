"""The replay buffer. Start at `buffer`."""

from rollstore.loaders.replay.buffer import ReplayBuffer

__all__ = ["ReplayBuffer"]
