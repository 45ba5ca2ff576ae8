"""Parts: the immutable Zarr groups that hold the episodes' values."""
