"""Turning whatever goes wrong with one source into its status, so that the others can go on."""

import traceback
from pathlib import Path
from typing import NamedTuple

from rollstore.errors import SourceError
from rollstore.logs.containers import Container, recognise
from rollstore.logs.plugins import PluginError
from rollstore.logs.tree import MetadataError, NotALogError
from rollstore.summary import Status
from rollstore.tasks.sources.discover import cannot_open
from rollstore.tasks.sources.source import LOG_SUFFIXES, Source
from rollstore.tasks.sources.stores import UnreadableStoreError

# Whatever a log holds, the readers should raise none of these. So each is a bug in rollstore.
_BUGS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)
FAULTS = (NotALogError, SourceError, OSError, MemoryError, *_BUGS)


class Refusal(NamedTuple):
    """What becomes of a source that could not be read."""

    status: Status
    reason: str
    lasting: bool = True  # False if another try may go differently, with the same file.


def container_of(source: Source, path: Path) -> Container:
    if (container := recognise(path)) is None:
        raise NotALogError("in no format that logs come in" if source.size else "empty")
    return container


def refusal_for(source: Source, error: Exception) -> Refusal:
    """The status and the reason for a source that raised one of `FAULTS`."""
    if isinstance(error, NotALogError):
        if source.named or source.path.lower().endswith(LOG_SUFFIXES):
            return Refusal(
                "refused", f"It is {error}. Check that it was written and copied in full."
            )
        return Refusal("ignored", f"It is {error}.")
    if isinstance(error, MetadataError):
        is_stray = error.may_be_stray and not source.named
        return Refusal("ignored" if is_stray else "refused", str(error), lasting=False)
    if isinstance(error, OSError):
        return Refusal("refused", cannot_open(error), lasting=False)
    if isinstance(error, MemoryError):
        reason = "It needs more memory than there is. Use fewer workers, or smaller files."
        return Refusal("refused", reason, lasting=False)
    if isinstance(error, SourceError):
        lasting = not isinstance(error, PluginError | UnreadableStoreError)
        return Refusal("refused", _encodable(str(error)), lasting)
    trace = "".join(traceback.format_exception(error)).rstrip()
    reason = (
        "Reading it ran into a bug in rollstore, so it is tried again on every run. Please report "
        f"this, with the traceback. Saving the log as a dict of NumPy arrays may avoid it.\n{trace}"
    )
    return Refusal("refused", _encodable(reason), lasting=False)


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
