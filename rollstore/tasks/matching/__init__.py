"""Deciding by content which of a run's episodes are new, and which stored ones they replace.

`pool` gathers the takes that may be related, `evidence` says which of them overlap, and `matcher`
goes through the sources and notes in a `Succession` which take serves which. `result` turns that
into rows of the catalog, with the help of `stitching`, `inheritance` and `renewal`.
"""
