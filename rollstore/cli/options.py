"""The arguments and options that several commands have."""

from typing import Annotated, TypeVar

import typer

_Text = TypeVar("_Text", bound=str | None)

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
SourcesArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...", help="Files, folders (searched recursively), globs or s3:// URLs."
    ),
]
StoreArgument = Annotated[str, typer.Argument(metavar="STORE", help="The store's folder or URL.")]
IntoOption = Annotated[
    str, typer.Option(metavar="STORE", help="The store's folder or URL. It is made if need be.")
]
RecipeOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="A TOML recipe. The default is the store's own.")
]
WorkersOption = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="Batches read at once. The default is up to 4."),
]
MirrorFlag = Annotated[
    bool, typer.Option("--mirror", help="Remove the episodes that the sources no longer hold.")
]
SettleOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Leave a file that changed this recently for a later run."),
]
DaskOption = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help='Read on Dask: "local", or the address of a scheduler.'),
]
VersionOption = Annotated[
    str | None,
    typer.Option(metavar="NUMBER|TAG", help="A version to use instead of the newest."),
]


def version_of(text: _Text) -> int | _Text:
    return int(text) if isinstance(text, str) and text.isdecimal() else text
