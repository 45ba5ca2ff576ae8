"""`rollstore serve`."""

import os
from typing import Annotated

import typer

from rollstore.cli.options import (
    DaskOption,
    IntoOption,
    MirrorFlag,
    RecipeOption,
    SettleOption,
    SourcesArgument,
    WorkersOption,
    as_wrong_usage,
    duration,
)
from rollstore.cli.output import explaining, importing_prefect, show
from rollstore.storage.backends import is_remote
from rollstore.tasks.request import Request


def serve(
    sources: SourcesArgument,
    into: IntoOption,
    every: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", callback=duration, help="The time between runs, such as 30s or 10m."
        ),
    ] = None,
    cron: Annotated[
        str | None, typer.Option(metavar="LINE", help='When to run, in UTC, such as "0 * * * *".')
    ] = None,
    recipe: RecipeOption = None,
    workers: WorkersOption = None,
    mirror: MirrorFlag = False,
    settle: SettleOption = "10s",
    dask: DaskOption = None,
    name: Annotated[
        str, typer.Option(help="The deployment's name, if one server has several stores.")
    ] = "ingest",
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help="For a server of its own. The default is 4200 if free."
        ),
    ] = None,
) -> None:
    """Ingest on a schedule, as a Prefect deployment, until stopped.

    With no Prefect server configured it runs one on loopback, and stops it on exit.
    """
    if (every is None) == (cron is None):
        raise typer.BadParameter('Give one schedule: --every 10m, or --cron "0 * * * *".')
    with explaining(as_json=False):
        Request.of(sources, into, recipe, workers, mirror, settle=settle).check()
        with importing_prefect():
            from rollstore.deployments.serving import schedule_of, serve_ingest

        with as_wrong_usage():
            schedule = schedule_of(every, cron)
        parameters = {
            "sources": list(map(_absolute, sources)),
            "into": _absolute(into),
            "recipe": recipe and _absolute(recipe),
            "workers": workers,
            "mirror": mirror,
            "settle": settle,
            "dask": dask,
        }

        def on_ready(address: str) -> None:
            when = f"every {every}" if every else f"on the schedule {cron!r}"
            text = f"Ingesting into {into} {when}. Watch it at {address}. Ctrl-C stops it."
            show({}, text, as_json=False)

        serve_ingest(parameters, schedule, name, port, on_ready)


def _absolute(path: str) -> str:
    return path if is_remote(path) else os.path.abspath(os.path.expanduser(path))
