"""`rollstore versions`, `diff`, `rollback` and `tag`."""

from typing import Annotated

import typer

from rollstore import upkeep
from rollstore.cli.options import JsonFlag, StoreArgument
from rollstore.cli.output import as_ranges, columns, show, show_commit, working
from rollstore.errors import listing
from rollstore.units import counted

_VERSION = "A version's number, or a tag."
VersionArgument = Annotated[str, typer.Argument(metavar="VERSION", help=_VERSION)]
NewestArgument = Annotated[
    str | None, typer.Argument(metavar="VERSION", help=f"{_VERSION} The default is the newest.")
]


def versions(
    store: StoreArgument,
    last: Annotated[int, typer.Option(metavar="N", min=1, help="How many to list.")] = 50,
    as_json: JsonFlag = False,
) -> None:
    """List a store's versions."""
    with working(as_json):
        listed = upkeep.versions(store, last=last)
    rows = [
        {key: each[key] for key in ("version", "created", "operation")}
        | {"stored episodes": each["stored_episodes"]}
        | {"tags": "(removed by gc)" if each["expired"] else ", ".join(each["tags"])}
        for each in listed
    ]
    show({"versions": listed}, columns(rows), as_json)


def diff(
    store: StoreArgument,
    old: VersionArgument,
    new: NewestArgument = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what changed from one version to another."""
    with working(as_json):
        found = upkeep.diff(store, old, new)
    lines = [
        f"  {name:10}{counted(len(ids), 'episode')}: {as_ranges(ids)}"
        for name, ids in found.items()
        if isinstance(ids, list) and ids and name != "sources"
    ]
    if found["sources"]:
        lines.append(f"  sources   {listing(found['sources'])}")
    if found["recipe_changed"]:
        lines.append("  recipe    changed")
    heading = f"From version {found['old']} to {found['new']}:"
    show(found, "\n".join([heading, *(lines or ["  no episode or source changed"])]), as_json)


def rollback(store: StoreArgument, version: VersionArgument, as_json: JsonFlag = False) -> None:
    """Commit a new version that is just like an earlier one.

    The next ingestion reads again the logs that have come since, so move the bad ones away first.
    """
    with working(as_json):
        commit = upkeep.rollback(store, version)
    show_commit(commit, f"is just like {version}", as_json)


def tag(
    store: StoreArgument,
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="Lower-case letters, digits, dots, - and _.")
    ],
    version: NewestArgument = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the tag instead.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Name a version, so that gc keeps it."""
    if remove and version:
        raise typer.BadParameter("--remove takes only the tag's name.")
    with working(as_json):
        named = upkeep.untag(store, name) if remove else upkeep.tag(store, name, version)
    text = f"'{name}' {'no longer names' if remove else 'names'} version {named['version']}."
    show(named, text, as_json)
