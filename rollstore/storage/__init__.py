"""The store on disk: its format, its commits, and reading it back. docs/format.md is the spec."""
