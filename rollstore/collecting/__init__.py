"""Adding episodes to a store while they are collected. Start at `writer`."""
