"""The steps of ingestion, as plain functions.

    discover -> plan -> [ containers -> layouts -> cutting -> checks -> write ] -> committing

The steps in brackets run once per source, in `batch`. `direct` strings all of them together, and
`prefect_tasks` wraps them for the flow. `inspection` runs them with nothing to write to.
"""
