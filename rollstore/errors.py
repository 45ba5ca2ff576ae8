"""Every error that a user can cause, and helpers that word their messages.

Each message says what was found, where, and what to do.
"""

import difflib
import errno
from collections.abc import Iterable

from rollstore.summary import Summary

# What a network file system gives while its server is away.
_TRANSIENT = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.ETIMEDOUT, errno.ENOTCONN}


class RollstoreError(Exception):
    """The base of all of rollstore's errors."""


class UsageError(RollstoreError):
    """An argument asks for something that is not there or makes no sense."""


class EpisodeError(UsageError):
    """Steps that were handed to a writer or a buffer are refused. Nothing has changed."""


class TooFewError(UsageError):
    """There are too few steps to draw a batch from. A buffer may yet get enough."""


class BoundsError(UsageError, IndexError):
    """An index is out of range. It also ends a `for` loop over the thing that was indexed."""


class RecipeError(RollstoreError):
    """A recipe is malformed, or cannot be applied to the store."""


class SourceError(RollstoreError):
    """A source cannot be read with certainty. Ingestion refuses it and goes on with the rest."""


class StoreError(RollstoreError):
    """A store cannot be opened or written."""


class TransientError(StoreError):
    """A read or a write failed in a way that may pass, so it is worth another try."""


def is_transient(error: OSError) -> bool:
    return error.errno in _TRANSIENT


class CacheFullError(StoreError):
    """The cache cannot take a file, because of its limit or of the free space."""


class DamagedStoreError(StoreError):
    """An object of a store is missing, or is not what was written."""

    def __init__(self, store: str, key: str, problem: str) -> None:
        super().__init__(store, key, problem)
        self.store, self.key, self.problem = store, key, problem

    def __str__(self) -> str:
        return (
            f"The store at {self.store} is damaged: {self.key} {self.problem}. "
            "`rollstore verify` lists all the damage. `rollstore repair` restores episodes from "
            "their logs, and anything else needs a backup."
        )


class IngestError(RollstoreError):
    """No source could be read, so nothing was committed. `summary` has every reason."""

    def __init__(self, message: str, summary: Summary) -> None:
        super().__init__(message, summary)
        self.message, self.summary = message, summary

    def __str__(self) -> str:
        return self.message


def listing(names: Iterable[object], limit: int = 12) -> str:
    """Quote some names for a message, cutting a long list short."""
    quoted = [f"'{name}'" for name in names]
    if not quoted:
        return "none"
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or nothing."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""
