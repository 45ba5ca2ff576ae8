"""Telling by content which episodes are versions of one recording.

A *recording* is what happened: a run of observations and actions. A *take* is one version of it,
as a log gave it. The catalog has a row for each *piece* that `cut.max_length` makes of a take.
"""
