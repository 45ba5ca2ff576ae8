"""Copying the rows of a batch from where a field is placed. All placements give the same bits."""
