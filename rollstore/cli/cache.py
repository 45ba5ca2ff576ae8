"""`rollstore cache`."""

from typing import Annotated

import typer

from rollstore.cli.options import JsonFlag
from rollstore.cli.output import show, working
from rollstore.storage.cache.folder import Cache
from rollstore.units import show_bytes


def cache(
    clear: Annotated[
        bool, typer.Option("--clear", help="Empty it. Stores and running loaders are unharmed.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the place and size of the loaders' cache, or clear it."""
    with working(as_json):
        folder = Cache()
        cleared = folder.clear() if clear else 0
        usage = folder.usage()
    text = f"{usage['path']} holds {show_bytes(usage['bytes'])} of {show_bytes(usage['limit'])}."
    prefix = f"Cleared {show_bytes(cleared)}. " if clear else ""
    show({**usage, "cleared": cleared}, prefix + text, as_json)
