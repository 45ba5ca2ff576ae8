"""`rollstore quarantine`, `exclude` and `restore`: the episodes that a store does not serve."""

from typing import Annotated, Any

import typer

from rollstore import upkeep
from rollstore.cli.options import JsonFlag, StoreArgument
from rollstore.cli.output import show, working
from rollstore.storage.backend import open_backend
from rollstore.storage.ledger import Ledger
from rollstore.storage.snapshot import Snapshot
from rollstore.summary import explain

IdsArgument = Annotated[list[int], typer.Argument(metavar="ID...", help="Episode ids.")]


def quarantine(store: StoreArgument, as_json: JsonFlag = False) -> None:
    """List the refused files, and the quarantined and excluded episodes, with the reasons."""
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
            "quarantined": snapshot.table("quarantine").to_pylist(),
            "excluded": [
                {"id": each["id"], "source": each["source"], "reason": each["excluded"]}
                for each in excluded
            ],
        }
    sections = {
        "Refused": ["{path}: {reason}".format(**each) for each in found["refused"]],
        "Quarantined": list(map(explain, found["quarantined"])),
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
        version = upkeep.exclude(store, ids, reason=reason)
    show({"version": version}, f"Version {version} leaves them out.", as_json)


def restore(store: StoreArgument, ids: IdsArgument, as_json: JsonFlag = False) -> None:
    """Serve excluded episodes again."""
    with working(as_json):
        version = upkeep.restore(store, ids)
    show({"version": version}, f"Version {version} serves them.", as_json)
