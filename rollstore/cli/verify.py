"""`rollstore verify` and `repair`."""

import typer

from rollstore import upkeep
from rollstore.cli.options import JsonFlag, StoreArgument
from rollstore.cli.output import FAILED, show, working
from rollstore.upkeep.repairing import describe_repair
from rollstore.upkeep.verification import describe_verdict


def verify(store: StoreArgument, as_json: JsonFlag = False) -> None:
    """Check every object and episode of the newest version. Exits with 1 on damage."""
    with working(as_json):
        verdict = upkeep.verify(store)
    show(verdict, describe_verdict(verdict), as_json)
    raise typer.Exit(FAILED if verdict["problems"] else 0)


def repair(store: StoreArgument, as_json: JsonFlag = False) -> None:
    """Restore damaged parts from their logs, with the same ids. Exits with 1 if damage remains."""
    with working(as_json):
        outcome = upkeep.repair(store)
    show(outcome, describe_repair(outcome), as_json)
    raise typer.Exit(FAILED if outcome["lost"] or outcome["problems"] else 0)
