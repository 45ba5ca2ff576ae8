"""The `rollstore` command."""
