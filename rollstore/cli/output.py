"""What the commands print, and their exit statuses."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

import typer

from rollstore.errors import IngestError, RollstoreError
from rollstore.progress import metering
from rollstore.storage.ledger import as_runs

FAILED, SET_ASIDE = 1, 3


def show(document: Mapping[str, Any], text: str, as_json: bool) -> None:
    _print(json.dumps(document, indent=2) if as_json else text, sys.stdout)


@contextmanager
def working(as_json: bool) -> Iterator[None]:
    """Show progress, and explain errors."""
    with explaining(as_json), metering(lines=True):
        yield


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


def columns(rows: Sequence[Mapping[str, object]]) -> str:
    cells = [list(rows[0]), *(list(map(str, row.values())) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def as_ranges(ids: Sequence[int], most: int = 8) -> str:
    runs = as_runs(ids)
    pairs = zip(runs[0 : 2 * most : 2], runs[1::2], strict=False)
    shown = [f"{first}-{first + count - 1}" if count > 1 else str(first) for first, count in pairs]
    return ", ".join(shown) + ", ..." * (len(runs) > 2 * most)


def _print(text: str, stream: TextIO) -> None:
    # Names come from logs. They stay text, and never become the terminal's control codes.
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
