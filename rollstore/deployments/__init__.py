"""Running the flows on a schedule: by `serving`, or in a work pool by `prefect.yaml`."""
