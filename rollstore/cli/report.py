"""`rollstore report`."""

from typing import Annotated

import typer

from rollstore import reporting
from rollstore.cli.options import JsonFlag, StoreArgument, VersionOption, as_ids
from rollstore.cli.output import show, working
from rollstore.storage.store import open_store

OutOption = Annotated[
    str, typer.Option(metavar="FILE", help="The page to write. An earlier report is replaced.")
]


def report(
    store: StoreArgument,
    out: OutOption = "report.html",
    ids: Annotated[
        str | None, typer.Option(metavar="1,2,5-9", help="Episodes to show up close.")
    ] = None,
    version: VersionOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write an HTML page about a store. It is one file, and needs no network."""
    wanted = None if ids is None else as_ids([ids])
    with working(as_json):
        opened = open_store(store, version)
        path = reporting.report(opened, out, ids=wanted)
    show({"path": str(path)}, f"Wrote a report on version {opened.version} to {path}", as_json)
