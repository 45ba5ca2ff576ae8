"""A loader at work: from its stream of addresses to batches on the training device."""
