"""`rollstore ingest`."""

import os
from typing import Annotated

import typer

from rollstore.cli.output import SET_ASIDE, JsonFlag, SourcesArgument, show, working
from rollstore.summary import Summary, describe, set_aside
from rollstore.tasks import direct as without_prefect
from rollstore.tasks.plan import check_request


def ingest(
    sources: SourcesArgument,
    into: Annotated[
        str, typer.Option(metavar="STORE", help="The store's folder. It is made if need be.")
    ],
    recipe: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A TOML recipe. The default is the store's own."),
    ] = None,
    direct: Annotated[
        bool, typer.Option("--direct", help="Run without Prefect, which starts faster.")
    ] = False,
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Batches read at once. The default is up to 4."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Read logs into a store, as one new version.

    Exits with 0 on success, also when nothing is new; 3 when the store is good but a source or an
    episode was set aside; 1 when the run failed or no source could be read.
    """
    with working(as_json):
        if direct:
            summary = without_prefect.ingest(sources, into, recipe=recipe, workers=workers)
        else:
            summary = _run_flow(sources, into, recipe, workers)
    show(summary, describe(summary), as_json)
    raise typer.Exit(SET_ASIDE if set_aside(summary) else 0)


def _run_flow(sources: list[str], into: str, recipe: str | None, workers: int | None) -> Summary:
    check_request(sources, into, recipe)  # A mistyped path should not wait for a server.
    # The server keeps the run's log. The terminal gets the progress bar and the summary.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from rollstore import flows
    from rollstore.flows.server import prefect_server

    with prefect_server():
        summary: Summary = flows.ingest(sources, into, recipe, workers)
    return summary
