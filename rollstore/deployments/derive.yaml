
  # This one also needs the function, which the workers must be able to import, and its name:
  #
  #   export ROLLSTORE_FUNCTION=rewards:relabel ROLLSTORE_DERIVATION=reward-v1
  - name: derive
    entrypoint: rollstore.flows.derive
    parameters:
      store: "{{ $ROLLSTORE_STORE }}"
      function: "{{ $ROLLSTORE_FUNCTION }}"
      name: "{{ $ROLLSTORE_DERIVATION }}"
    triggers:
      - expect: [rollstore.episodes.changed]
        match:
          prefect.resource.name: "{{ $ROLLSTORE_STORE }}"
    # For episodes that come with no event, as those of a live writer do.
    schedules:
      - interval: 3600
    # A run waits for the last one, which has not seen the episodes that came after its start.
    concurrency_limit:
      limit: 1
      collision_strategy: ENQUEUE
    work_pool: *pool
