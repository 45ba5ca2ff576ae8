"""What protects a version from `gc`: tags and leases."""
