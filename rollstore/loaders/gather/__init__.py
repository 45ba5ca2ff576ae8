"""Where a field lives while it is sampled. Each placement reads the same rows to the same bits."""
