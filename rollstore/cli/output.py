"""What the commands print, and their exit statuses."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, TextIO

import typer

from rollstore.errors import IngestError, RollstoreError
from rollstore.progress import metering

FAILED, SET_ASIDE = 1, 3

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
SourcesArgument = Annotated[
    list[str],
    typer.Argument(metavar="SOURCE...", help="Files, folders (searched recursively) or globs."),
]
StoreArgument = Annotated[str, typer.Argument(metavar="STORE", help="The store's folder.")]


def show(document: Mapping[str, Any], text: str, as_json: bool) -> None:
    _print(json.dumps(document, indent=2) if as_json else text, sys.stdout)


@contextmanager
def working(as_json: bool) -> Iterator[None]:
    """Show progress, and turn an error that the user can mend into a message and a status."""
    try:
        with metering(lines=True):
            yield
    except RollstoreError as error:
        _print(f"error: {error}", sys.stderr)
        if as_json:
            summary = {**error.summary} if isinstance(error, IngestError) else {}
            show({**summary, "error": str(error)}, "", as_json)
        raise typer.Exit(FAILED) from None


def _print(text: str, stream: TextIO) -> None:
    # Names come from logs. They stay text, and never become the terminal's control codes.
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)
