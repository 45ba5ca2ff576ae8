"""The cache: disposable, decoded copies on a local disk."""
