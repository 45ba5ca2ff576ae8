"""The release of rollstore."""

__version__ = "0.2.0"
