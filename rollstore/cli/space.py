"""`rollstore compact` and `gc`."""

from typing import Annotated

import typer

from rollstore import upkeep
from rollstore.cli.options import JsonFlag, StoreArgument, duration
from rollstore.cli.output import show, working
from rollstore.upkeep.compaction import describe_compaction
from rollstore.upkeep.garbage_collection import describe_collection


def compact(store: StoreArgument, as_json: JsonFlag = False) -> None:
    """Merge small parts. The new version has the same episodes and ids."""
    with working(as_json):
        outcome = upkeep.compact(store)
    show(outcome, describe_compaction(outcome), as_json)


def gc(
    store: StoreArgument,
    keep: Annotated[
        int, typer.Option(metavar="N", min=1, help="Keep this many of the newest versions.")
    ] = 1,
    grace: Annotated[
        str,
        typer.Option(
            metavar="TIME", callback=duration, help="Keep whatever was in use this recently."
        ),
    ] = "7d",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what would be removed.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Remove old versions' data. What has a tag, a reader or a running writer stays."""
    with working(as_json):
        outcome = upkeep.gc(store, keep=keep, grace=grace, dry_run=dry_run)
    show(outcome, describe_collection(outcome), as_json)
