"""What the commands print, and their exit statuses."""

import json
import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TextIO

import typer

from rollstore.errors import IngestError, RollstoreError
from rollstore.progress import metering
from rollstore.storage.catalog.ledger import as_runs
from rollstore.text import visible

FAILED, SET_ASIDE, INTERRUPTED = 1, 3, 130


def show(document: Mapping[str, Any], text: str, as_json: bool) -> None:
    _print(json.dumps(document, indent=2) if as_json else text, sys.stdout)


def show_commit(commit: Mapping[str, Any], outcome: str, as_json: bool) -> None:
    """Print the result of a commit. `outcome` is what the version does, in words."""
    text = f"Committed version {commit['version']}, which {outcome}."
    if not commit["committed"]:
        text = f"Nothing changed: version {commit['version']} already {outcome}."
    show(commit, text, as_json)


@contextmanager
def working(as_json: bool) -> Iterator[None]:
    """Show progress, and explain errors."""
    try:
        with explaining(as_json), metering(lines=True):
            yield
    except KeyboardInterrupt:
        _print("Interrupted. It is safe to run the command again.", sys.stderr)
        raise typer.Exit(INTERRUPTED) from None


@contextmanager
def explaining(as_json: bool) -> Iterator[None]:
    """Turn an error that the user can mend into a message and a status."""
    try:
        yield
    except RollstoreError as error:
        _print(f"error: {error}", sys.stderr)
        if as_json:
            summary = {**error.summary} if isinstance(error, IngestError) else {}
            show({**summary, "error": str(error)}, "", as_json)
        raise typer.Exit(FAILED) from None


@contextmanager
def importing_prefect() -> Iterator[None]:
    """Explain a failure to import Prefect, which reads its home folder as it is imported."""
    try:
        yield
    except OSError as error:
        raise RollstoreError(
            f"Prefect cannot use {error.filename}: {error.strerror}. Set PREFECT_HOME to a folder "
            "of your own, or use `rollstore ingest --direct`."
        ) from error


@contextmanager
def running_flows() -> Iterator[ModuleType]:
    """Give `rollstore.flows`, with a Prefect server for them to run on."""
    # The server keeps the run's log. The terminal gets the progress bar and the summary.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    # After Ctrl-C, a task's thread can still log once Prefect has stopped sending logs.
    logging.raiseExceptions = False
    with importing_prefect():
        from rollstore import flows
        from rollstore.flows.server import prefect_server

    with prefect_server():
        yield flows


def columns(rows: Sequence[Mapping[str, object]]) -> str:
    """Lay out rows as a text table, with their keys as the header."""
    cells = [list(rows[0]), *(list(map(str, row.values())) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def as_ranges(ids: Sequence[int], most: int = 8) -> str:
    """Show ids as ranges like `1-3, 7`, cutting a long list short."""
    runs = as_runs(ids)
    pairs = zip(runs[0 : 2 * most : 2], runs[1::2], strict=False)
    shown = [f"{first}-{first + count - 1}" if count > 1 else str(first) for first, count in pairs]
    if len(runs) > 2 * most:
        shown.append("...")
    return ", ".join(shown)


def _print(text: str, stream: TextIO) -> None:
    # Names come from logs. They stay text, and never become the terminal's control codes.
    text = visible(text, keep="\n")
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # Python flushes it at exit.
        if not isinstance(error, BrokenPipeError):  # As from `head`, which has seen enough.
            _print(f"error: The work is done, but printing failed: {error.strerror}.", sys.stderr)
            raise typer.Exit(FAILED) from None
