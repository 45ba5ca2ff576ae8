"""Steps that a program hands over in memory, to a writer or a buffer, under a store's names."""
