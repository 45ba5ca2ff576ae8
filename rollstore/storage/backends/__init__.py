"""Where a store's bytes live. Everything else in `storage` reaches them through `Backend`."""

import os

from rollstore.errors import StoreError, UsageError
from rollstore.storage.backends.base import Backend
from rollstore.storage.backends.local import LocalBackend
from rollstore.storage.backends.s3 import SCHEME, S3Backend

Location = str | os.PathLike[str]


def is_remote(location: str) -> bool:
    """Whether a location is on S3. Any other kind of URL is refused."""
    if "://" in location and not location.startswith(SCHEME) and not os.path.exists(location):
        raise StoreError(f"{location} is a URL that rollstore cannot reach. Give a path, or s3://.")
    return location.startswith(SCHEME)


def open_backend(location: Location) -> Backend:
    if not isinstance(location, str | os.PathLike) or not (text := os.fspath(location)):
        raise UsageError(f"A store is named by its path, not by {location!r}.")
    if text.startswith("s3:/") and not text.startswith(SCHEME):
        raise UsageError(f"{text} has lost a slash, as a URL does in a Path. Give it as text.")
    if is_remote(text):
        return S3Backend(text.rstrip("/"))
    return LocalBackend(os.path.realpath(os.path.expanduser(location)))
