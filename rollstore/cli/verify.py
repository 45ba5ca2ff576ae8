"""`rollstore verify`."""

import typer

from rollstore.cli.output import FAILED, JsonFlag, StoreArgument, show, working
from rollstore.storage.verify import Verdict, verify_store


def verify(store: StoreArgument, as_json: JsonFlag = False) -> None:
    """Check every object and episode of a store's newest version. Exits with 1 on damage."""
    with working(as_json):
        verdict = verify_store(store)
    show(verdict, _describe(verdict), as_json)
    raise typer.Exit(FAILED if verdict["problems"] else 0)


def _describe(verdict: Verdict) -> str:
    if not verdict["problems"]:
        return f"Version {verdict['version']} is whole. Episodes checked: {verdict['episodes']:,}."
    return "\n".join(
        [
            "The store is damaged:",
            *(f"  {problem['object']} {problem['problem']}" for problem in verdict["problems"]),
            "Restore these from a backup, or ingest the logs into a new store.",
        ]
    )
