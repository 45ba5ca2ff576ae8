"""What keeps a version from `gc`: tags and leases."""
