# Deployments of rollstore's flows, for a work pool whose workers have rollstore installed.
#
#   export ROLLSTORE_SOURCE=/data/logs ROLLSTORE_STORE=/data/store ROLLSTORE_POOL=rollstore
#   prefect deploy --all
#
# The variables are read when you deploy. Paths must be absolute, or s3:// URLs.

name: rollstore
pull: []

definitions:
  pool: &pool
    name: "{{ $ROLLSTORE_POOL }}"
    job_variables:
      env:
        DO_NOT_TRACK: "1"
        PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"
  # A run that is due while the last one is still going is dropped, so that none pile up.
  alone: &alone
    limit: 1
    collision_strategy: CANCEL_NEW

deployments:
  - name: ingest
    entrypoint: rollstore.flows.ingest
    parameters:
      sources: ["{{ $ROLLSTORE_SOURCE }}"]
      into: "{{ $ROLLSTORE_STORE }}"
      settle: 10s
    schedules:
      - interval: 600
    concurrency_limit: *alone
    work_pool: *pool

  - name: verify
    entrypoint: rollstore.flows.verify
    parameters:
      store: "{{ $ROLLSTORE_STORE }}"
    schedules:
      - cron: "0 4 * * 0"
    concurrency_limit: *alone
    work_pool: *pool

  - name: maintain
    entrypoint: rollstore.flows.maintain
    parameters:
      store: "{{ $ROLLSTORE_STORE }}"
      grace: 7d
    schedules:
      - cron: "0 3 * * *"
    concurrency_limit: *alone
    work_pool: *pool
