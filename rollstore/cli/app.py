"""The command and its subcommands."""

from typing import Annotated

import typer

from rollstore.cli.audit import audit
from rollstore.cli.cache import cache
from rollstore.cli.derive import derive
from rollstore.cli.episodes import exclude, quarantine, restore
from rollstore.cli.export import export
from rollstore.cli.history import diff, rollback, tag, versions
from rollstore.cli.info import info
from rollstore.cli.ingest import ingest
from rollstore.cli.inspect import inspect
from rollstore.cli.label import label
from rollstore.cli.report import report
from rollstore.cli.serve import serve
from rollstore.cli.space import compact, gc
from rollstore.cli.verify import repair, verify
from rollstore.release import __version__

app = typer.Typer(
    help="Turn raw RL and robot logs into a versioned store of validated episodes.",
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(inspect, ingest, serve),
    *(info, audit, report, export, verify, repair),
    *(quarantine, exclude, restore, label, derive),
    *(versions, diff, rollback, tag),
    *(compact, gc, cache),
):
    app.command()(command)


def _show_release(asked: bool) -> None:
    if asked:
        print(f"rollstore {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_release, help="Show rollstore's release.")
    ] = False,
) -> None:
    pass
