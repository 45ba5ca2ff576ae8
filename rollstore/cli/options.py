"""The arguments and options that several commands have."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Annotated

import typer

from rollstore.errors import UsageError
from rollstore.units import parse_seconds


@contextmanager
def as_wrong_usage() -> Iterator[None]:
    """Turn a `UsageError` into exit status 2, for a value that is wrong for any store or logs."""
    try:
        yield
    except UsageError as error:
        raise typer.BadParameter(str(error)) from None


def duration(text: str | None) -> str | None:
    if text is not None:
        with as_wrong_usage():
            parse_seconds("It", text)
    return text


JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
SourcesArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE", help="Files, folders (searched recursively), globs, s3:// URLs or stores."
    ),
]
StoreArgument = Annotated[str, typer.Argument(metavar="STORE", help="The store's folder or URL.")]
IntoOption = Annotated[
    str, typer.Option(metavar="STORE", help="The store's folder or URL. It is made if need be.")
]
RecipeOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="A TOML recipe. The default is the store's own.")
]
DirectFlag = Annotated[
    bool, typer.Option("--direct", help="Run without Prefect, which starts faster.")
]
WorkersOption = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="Batches run at once. The default is up to 4."),
]
MirrorFlag = Annotated[
    bool, typer.Option("--mirror", help="Remove the episodes that the sources no longer hold.")
]
SettleOption = Annotated[
    str | None,
    typer.Option(
        metavar="TIME",
        callback=duration,
        help="Leave for a later run a file that changed this recently, such as 10s.",
    ),
]
DaskOption = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help='Run on Dask: "local", or the address of a scheduler.'),
]
VersionOption = Annotated[
    str | None,
    typer.Option(metavar="NUMBER|TAG", help="A version to use instead of the newest."),
]


def as_ids(words: Iterable[str]) -> Iterator[int]:
    """Parse episode ids from words like `3` and `1,2,5-9`."""
    spans = []
    for text in (piece.strip() for word in words for piece in word.split(",")):
        match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", text)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:  # A range that runs backwards is empty.
            raise typer.BadParameter(f"'{text}' is neither an id nor a range like 5-9.")
        spans.append(span)
    return chain(*spans)
