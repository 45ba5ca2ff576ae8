"""`rollstore verify`."""

import typer

from rollstore import upkeep
from rollstore.cli.options import JsonFlag, StoreArgument
from rollstore.cli.output import FAILED, show, working
from rollstore.upkeep.verification import describe_verdict


def verify(store: StoreArgument, as_json: JsonFlag = False) -> None:
    """Check every object and episode of the newest version. Exits with 1 on damage."""
    with working(as_json):
        verdict = upkeep.verify(store)
    show(verdict, describe_verdict(verdict), as_json)
    raise typer.Exit(FAILED if verdict["problems"] else 0)
