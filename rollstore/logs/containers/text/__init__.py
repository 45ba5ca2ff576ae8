"""Logs in text: JSON and tables, plain or compressed."""

# A text file in a folder is looked at only if it has one of these, before any for compression.
_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".catalog")
_COMPRESSED = ("", ".gz", ".bz2", ".xz", ".zst", ".zip")
TEXT_SUFFIXES = tuple(suffix + outer for suffix in _SUFFIXES for outer in _COMPRESSED)
