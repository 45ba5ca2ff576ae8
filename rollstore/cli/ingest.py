"""`rollstore ingest`."""

from typing import Annotated

import typer

from rollstore.cli.options import (
    DaskOption,
    DirectFlag,
    IntoOption,
    JsonFlag,
    MirrorFlag,
    RecipeOption,
    SettleOption,
    SourcesArgument,
    WorkersOption,
)
from rollstore.cli.output import SET_ASIDE, running_flows, show, working
from rollstore.summary import Summary, describe, set_aside
from rollstore.tasks.direct import run_request
from rollstore.tasks.request import Request


def ingest(
    sources: SourcesArgument,
    into: IntoOption,
    recipe: RecipeOption = None,
    direct: DirectFlag = False,
    workers: WorkersOption = None,
    mirror: MirrorFlag = False,
    retry: Annotated[
        bool, typer.Option("--retry", help="Try again the files that were refused before.")
    ] = False,
    reread: Annotated[
        bool,
        typer.Option(
            "--reread",
            help="Read unchanged logs again, and replace the episodes that come out differently.",
        ),
    ] = False,
    settle: SettleOption = None,
    dask: DaskOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Read logs into a store, as one new version.

    Exits with 0 on success, also when nothing is new; 3 when the store is good but a source or an
    episode was set aside; 1 when the run failed or no source could be read.
    """
    if direct and dask:
        raise typer.BadParameter("Dask runs through Prefect, so drop --direct or --dask.")
    summary: Summary
    with working(as_json):
        request = Request.of(sources, into, recipe, workers, mirror, retry, settle, reread)
        if direct:
            summary = run_request(request)
        else:
            request.check()  # A mistyped path should not wait for a server.
            with running_flows() as flows:
                summary = flows.ingest(
                    sources, into, recipe, workers, mirror, retry, settle, dask, reread
                )
    show(summary, describe(summary), as_json)
    raise typer.Exit(SET_ASIDE if set_aside(summary) else 0)
