"""`rollstore cache`."""

from typing import Annotated

import typer

from rollstore.cli.options import JsonFlag
from rollstore.cli.output import FAILED, show, working
from rollstore.storage.cache.decoded import remove_damaged
from rollstore.storage.cache.folder import Cache
from rollstore.units import counted, show_bytes


def cache(
    clear: Annotated[
        bool, typer.Option("--clear", help="Empty it. Stores and running loaders are unharmed.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check every byte, and remove the damaged files.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the place and size of the loaders' cache, check it, or clear it."""
    with working(as_json):
        folder = Cache()
        cleared = folder.clear() if clear else 0
        checked, damaged = remove_damaged(folder) if verify else (0, 0)
        usage = folder.usage()
    lines = [f"Cleared {show_bytes(cleared)}."] if clear else []
    if verify:
        lines.append(f"Checked {counted(checked, 'file')}, and found {damaged or 'none'} damaged.")
    if damaged:
        lines.append("They were removed. Restart any loader that is running: it keeps its copy.")
    size = f"{show_bytes(usage['bytes'])} of {show_bytes(usage['limit'])}"
    lines.append(f"{usage['path']} holds {size}.")
    result = {**usage, "cleared": cleared, "checked": checked, "damaged": damaged}
    show(result, " ".join(lines), as_json)
    if damaged:
        raise typer.Exit(FAILED)
