"""`rollstore derive`."""

import os
import sys
from typing import Annotated

import typer

from rollstore import upkeep
from rollstore.cli.options import (
    DaskOption,
    DirectFlag,
    JsonFlag,
    StoreArgument,
    WorkersOption,
    as_wrong_usage,
)
from rollstore.cli.output import running_flows, show, working
from rollstore.storage.backends import open_backend
from rollstore.storage.snapshot import Snapshot
from rollstore.upkeep.derivation.plan import load_function, require_name
from rollstore.upkeep.derivation.publishing import describe_derivation


def derive(
    store: StoreArgument,
    function: Annotated[
        str,
        typer.Argument(
            metavar="MODULE:FUNCTION", help="It takes an episode, and returns a dict of new values."
        ),
    ],
    name: Annotated[
        str, typer.Option(help="Such as value-v1. Episodes that have had it are passed over.")
    ],
    direct: DirectFlag = False,
    workers: WorkersOption = None,
    dask: DaskOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Add or replace fields and per-episode values with a function of yours, as one new version.

    The module is looked for among those installed, and then in the current folder.
    """
    if direct and (dask or workers):
        raise typer.BadParameter("--direct runs in one thread. Drop it to use --workers or --dask.")
    with as_wrong_usage():
        require_name(name)
    sys.path.append(os.getcwd())
    with working(as_json):
        if direct:
            summary = upkeep.derive(store, function, name=name)
        else:
            # A mistyped name should not wait for a server.
            Snapshot.open(open_backend(store))
            if dask in (None, "local"):  # A cluster may have modules that this machine lacks.
                load_function(function)
            with running_flows() as flows:
                summary = flows.derive(store, function, name, workers, dask)
    show(summary, describe_derivation(summary), as_json)
