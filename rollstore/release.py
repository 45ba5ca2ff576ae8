"""The release of rollstore."""

__version__ = "0.1.0"
