"""Copying the rows of a batch from where a field is placed. All but `jpeg` give the same bits."""
