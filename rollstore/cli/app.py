"""The command's entry point."""

import typer

from rollstore.cli.cache import cache
from rollstore.cli.episodes import exclude, quarantine, restore
from rollstore.cli.history import diff, rollback, tag, versions
from rollstore.cli.info import info
from rollstore.cli.ingest import ingest
from rollstore.cli.inspect import inspect
from rollstore.cli.serve import serve
from rollstore.cli.space import compact, gc
from rollstore.cli.verify import verify

app = typer.Typer(
    help="Turn raw RL and robot logs into a versioned store of validated episodes.",
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(inspect, ingest, serve, info, verify),
    *(quarantine, exclude, restore),
    *(versions, diff, rollback, tag),
    *(compact, gc, cache),
):
    app.command()(command)


def main() -> None:
    app(prog_name="rollstore")
