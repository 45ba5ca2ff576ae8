"""`rollstore audit`."""

from typing import Annotated

import typer

from rollstore import auditing
from rollstore.auditing.findings import SHOWN, describe_audit
from rollstore.cli.options import JsonFlag, StoreArgument, VersionOption
from rollstore.cli.output import show, working
from rollstore.storage.store import open_store


def audit(
    store: StoreArgument,
    top: Annotated[
        int, typer.Option(metavar="N", min=1, help="Episodes to list. --json has them all.")
    ] = SHOWN,
    label: Annotated[
        bool, typer.Option("--label", help="Keep each episode's score as meta.audit_score.")
    ] = False,
    version: VersionOption = None,
    as_json: JsonFlag = False,
) -> None:
    """List the episodes that stand out from the rest, worst first."""
    with working(as_json):
        outcome = auditing.audit(open_store(store, version), label=label)
    show(outcome, describe_audit(outcome, top), as_json)
