"""`rollstore verify`."""

import typer

from rollstore.cli.options import JsonFlag, StoreArgument
from rollstore.cli.output import FAILED, show, working
from rollstore.storage.verify import describe_verdict, verify_store


def verify(store: StoreArgument, as_json: JsonFlag = False) -> None:
    """Check every object and episode of a store's newest version. Exits with 1 on damage."""
    with working(as_json):
        verdict = verify_store(store)
    show(verdict, describe_verdict(verdict), as_json)
    raise typer.Exit(FAILED if verdict["problems"] else 0)
