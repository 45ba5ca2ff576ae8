"""Finding the logs that a run is given, on a disk or in S3, and refusing those that fail."""
