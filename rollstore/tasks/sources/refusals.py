"""Turning whatever goes wrong with one source into its status, so that the others can go on."""

import traceback
from pathlib import Path
from typing import NamedTuple

from rollstore.errors import SourceError
from rollstore.logs.containers import Container, recognise
from rollstore.logs.layouts.helpers.locate import NoStepsError
from rollstore.logs.plugins import PluginError
from rollstore.logs.tree import MetadataError, NotALogError
from rollstore.recipe import Recipe
from rollstore.summary import Status
from rollstore.tasks.sources.discover import cannot_open
from rollstore.tasks.sources.other_uses import PassedOverError, failing_no_run
from rollstore.tasks.sources.source import Source
from rollstore.tasks.sources.stores import UnreadableStoreError
from rollstore.tasks.sources.strays import (
    PASSED_OVER,
    is_often_stray,
    is_text,
    only_on_evidence,
)

# Whatever a log holds, the readers should raise none of these. So each is a bug in rollstore.
_BUGS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)
FAULTS = (NotALogError, SourceError, OSError, MemoryError, *_BUGS)
_UNKNOWN = "in no format that rollstore reads"
_SAVE_AS = "Save the steps as NPZ, HDF5, Parquet, Arrow, JSON or CSV, or leave the file out."


class Refusal(NamedTuple):
    """What becomes of a source that could not be read."""

    status: Status
    reason: str
    lasting: bool = True  # False if another try may go differently, with the same file.


def container_of(source: Source, path: Path, recipe: Recipe) -> Container:
    if (container := recognise(path)) is None:
        raise NotALogError(_UNKNOWN if source.size else "empty")
    is_sought = source.alone or source.given == source.location
    if source.may_be_stray and not is_sought and container.has_other_uses:
        return failing_no_run(container)
    if not (container.is_text and source.may_be_stray):
        return container
    if source.is_folder:
        return failing_no_run(container)
    if not is_text(source.path):
        raise NotALogError("text that is not named as a log is. If it is one, give its own path")
    return only_on_evidence(container, recipe)


def refusal_for(source: Source, error: Exception) -> Refusal:
    """The status and the reason for a source that raised one of `FAULTS`."""
    if isinstance(error, NotALogError):
        if source.may_be_stray:
            return Refusal("ignored", f"It is {error}.")
        remedy = _SAVE_AS if source.size else "Check that it was written and copied in full."
        return Refusal("refused", f"It is {error}. {remedy}")
    if isinstance(error, PassedOverError):
        return Refusal("ignored", str(error), not isinstance(error.__cause__, MetadataError))
    if isinstance(error, MetadataError):
        is_stray = error.may_be_stray and not source.named
        return Refusal("ignored" if is_stray else "refused", str(error), lasting=False)
    refusal = _refusal(error)
    if is_often_stray(source.path) and source.may_be_stray and not isinstance(error, OSError):
        # These lie beside logs for many reasons, so they fail no run that did not ask for them.
        doubt = "" if isinstance(error, NoStepsError) else f"{PASSED_OVER} "
        return Refusal("ignored", doubt + refusal.reason, refusal.lasting)
    return refusal


def _refusal(error: Exception) -> Refusal:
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
