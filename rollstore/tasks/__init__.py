"""The steps of an ingestion, as plain functions.

    sources -> plan -> [ read -> write ] -> committing

A `worker` runs the steps in brackets for a batch of sources. `direct` strings all of them together,
and `prefect_tasks` wraps them for the flow. `inspection` runs them with nothing to write to.
"""
