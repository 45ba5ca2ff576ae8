"""Reading a store as a source. From its rows on, a merge is an ingestion like any other."""
