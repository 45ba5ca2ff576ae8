"""Checking the path of something that is made from a store, such as a report or an export."""

import os
import re
from pathlib import Path

from rollstore.errors import UsageError
from rollstore.storage.backends import Location

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://|s3:/")  # A `Path` drops the second slash.


def output_path(out: Location, store: str) -> Path:
    """Resolve the links in `out`. Refuse a URL, and a path where writing could harm the store."""
    text = os.fspath(out) if isinstance(out, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        raise UsageError(f"out must be a path, not {out!r}.")
    if _URL.match(text):
        raise UsageError(f"{text} is a URL. Write to a local path, and upload the result.")
    path = Path(os.path.realpath(os.path.expanduser(text)))
    if path.is_relative_to(store) or Path(store).is_relative_to(path):
        raise UsageError(
            f"Writing {path} would change the store at {store}. Choose a path that is not inside "
            "the store, and does not contain it."
        )
    return path
