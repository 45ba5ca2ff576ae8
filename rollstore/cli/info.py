"""`rollstore info`."""

from typing import Any

from rollstore.cli.options import JsonFlag, StoreArgument, VersionOption
from rollstore.cli.output import show, working
from rollstore.episode import schema_from_json
from rollstore.storage.overview import overview
from rollstore.storage.store import open_store
from rollstore.units import counted, show_bytes


def info(store: StoreArgument, version: VersionOption = None, as_json: JsonFlag = False) -> None:
    """Describe a store: its episodes, splits, sources and fields."""
    with working(as_json):
        facts = overview(open_store(store, version))
    show(facts, _describe(facts), as_json)


def _describe(facts: dict[str, Any]) -> str:
    rows = {
        "episodes": f"{facts['episodes']:,}, with {counted(facts['steps'], 'step')}",
        **{
            name: "{min:,.6g} to {max:,.6g}, mean {mean:,.6g}".format(**facts[name])
            for name in ("length", "return")
            if facts[name]
        },
        **{
            name: ", ".join(f"{n:,} {label}" for label, n in facts[name].items() if n)
            for name in ("splits", "endings", "sources")
        },
        **{
            name: f"{facts[name]:,}, listed by `rollstore quarantine`"
            for name in ("quarantined", "excluded")
            if facts[name]
        },
        "derived": ", ".join(
            f"{name} ({waiting:,} waiting)" if waiting else name
            for name, waiting in facts["waiting"].items()
        ),
        "on disk": show_bytes(facts["stored_bytes"]),
        "per episode": ", ".join(facts["meta"]),
    }
    fields = {name: str(field) for name, field in schema_from_json(facts["fields"]).items()}
    fields |= dict.fromkeys(facts["partial_fields"], "not the same in every episode")
    width = max(map(len, [*rows, *fields]))
    return "\n".join(
        [
            f"{facts['path']}, version {facts['version']} of {facts['created']}",
            *(f"  {name:{width}}  {text}" for name, text in rows.items() if text),
            "Fields:",
            *(f"  {name:{width}}  {text}" for name, text in fields.items()),
        ]
    )
