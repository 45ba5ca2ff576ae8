"""`rollstore label`."""

from typing import Annotated

import typer

from rollstore import upkeep
from rollstore.cli.options import JsonFlag, StoreArgument
from rollstore.cli.output import show_commit, working


def label(
    store: StoreArgument,
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="A .csv or .json file, with a row for each episode."),
    ],
    as_json: JsonFlag = False,
) -> None:
    """Give episodes values, which win over those of their logs.

    The column `id` names the episode, and each other column becomes `meta.<name>`. A blank cell
    changes nothing.
    """
    with working(as_json):
        commit = upkeep.label(store, file)
    show_commit(commit, "has these labels", as_json)
