"""`rollstore quarantine`, `exclude` and `restore`: the episodes that a store does not serve."""

from typing import Annotated, Any

import typer

from rollstore import upkeep
from rollstore.cli.options import JsonFlag, StoreArgument, as_ids
from rollstore.cli.output import show, show_commit, working
from rollstore.storage.backends import open_backend
from rollstore.storage.catalog.ledger import Ledger
from rollstore.storage.snapshot import Snapshot
from rollstore.summary import explain

IdsArgument = Annotated[
    list[str], typer.Argument(metavar="ID", help="Episode ids, such as 3 or 1,2,5-9.")
]


def quarantine(store: StoreArgument, as_json: JsonFlag = False) -> None:
    """List what is set aside, and why.

    That is refused files, and quarantined and excluded episodes.
    """
    with working(as_json):
        snapshot = Snapshot.open(open_backend(store))
        states, episodes = Ledger(snapshot.table("sources")).latest, snapshot.table("episodes")
        excluded = episodes.filter(episodes["excluded"].is_valid()).to_pylist()
        found: dict[str, list[Any]] = {
            "refused": [
                {"path": state.path, "reason": state.reason}
                for state in states.values()
                if state.status == "refused"
            ],
            "quarantine": snapshot.table("quarantine").to_pylist(),
            "excluded": [
                {"id": each["id"], "source": each["source"], "reason": each["excluded"]}
                for each in excluded
            ],
        }
    sections = {
        "Refused": ["{path}: {reason}".format(**each) for each in found["refused"]],
        "Quarantined": list(map(explain, found["quarantine"])),
        "Excluded": ["episode {id} of {source}: {reason}".format(**e) for e in found["excluded"]],
    }
    text = ["\n  ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines]
    show(found, "\n".join(text) or "Nothing is set aside.", as_json)


def exclude(
    store: StoreArgument,
    ids: IdsArgument,
    reason: Annotated[str, typer.Option(help="For `rollstore quarantine` to show.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Stop serving some episodes. They stay out when their logs are read again."""
    with working(as_json):
        commit = upkeep.exclude(store, as_ids(ids), reason=reason)
    show_commit(commit, "leaves them out", as_json)


def restore(store: StoreArgument, ids: IdsArgument, as_json: JsonFlag = False) -> None:
    """Serve excluded episodes again."""
    with working(as_json):
        commit = upkeep.restore(store, as_ids(ids))
    show_commit(commit, "serves them", as_json)
