"""`rollstore export`."""

from typing import Annotated, Any

import typer

from rollstore import exporting
from rollstore.arguments import one_of
from rollstore.cli.options import JsonFlag, StoreArgument, VersionOption, as_ids, as_wrong_usage
from rollstore.cli.output import show, working
from rollstore.episode import SPLITS
from rollstore.storage.store import open_store
from rollstore.units import counted

_FORMATS = ", ".join(exporting.FORMATS)


def export(
    store: StoreArgument,
    format: Annotated[str, typer.Option("--format", metavar="FORMAT", help=f"One of {_FORMATS}.")],
    out: Annotated[str, typer.Option(metavar="PATH", help="The file or folder to write.")],
    version: VersionOption = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this split: train, val or test.")
    ] = None,
    ids: Annotated[
        str | None, typer.Option(metavar="1,2,5-9", help="Only the episodes with these ids.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace what is at PATH.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write episodes in a format that other tools read."""
    with as_wrong_usage():
        one_of("--format", format, list(exporting.FORMATS))
        if split:
            one_of("--split", split, SPLITS)
    wanted = None if ids is None else as_ids([ids])
    with working(as_json):
        chosen = open_store(store, version).select(split=split, ids=wanted)
        exported = exporting.export(chosen, out, format=format, overwrite=overwrite)
    show(exported, _describe(exported), as_json)


def _describe(exported: dict[str, Any]) -> str:
    size = f"{counted(exported['episodes'], 'episode')} ({counted(exported['steps'], 'step')})"
    text = "Exported {size} of version {version} to {path}, as {format}.".format(
        size=size, **exported
    )
    if warnings := exported["warnings"]:
        text += "\n  ".join(["\nWarnings:", *warnings])
    return text
