"""What a loader draws from. A store is adapted here, and a replay buffer in `replay`."""
