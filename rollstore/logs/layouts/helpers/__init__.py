"""What the layouts share: roles, flags, padding, and the tape that they all yield."""
