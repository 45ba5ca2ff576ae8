"""The steps of ingestion, as plain functions.

    discover -> plan -> [ containers -> layouts -> cut -> validate -> write ] -> reconcile -> finish

The steps in brackets run once per source, in `batch`. `direct` strings all of them together, and
`prefect_tasks` wraps them for the flow.
"""
