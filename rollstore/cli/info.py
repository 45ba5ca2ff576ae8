"""`rollstore info`."""

from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rollstore.cli.options import JsonFlag, StoreArgument
from rollstore.cli.output import show, working
from rollstore.episode import ENDINGS, SPLITS, schema_from_json, schema_to_json
from rollstore.storage.catalog import META
from rollstore.storage.ledger import Ledger
from rollstore.storage.store import Store, open_store, selection_of


def info(store: StoreArgument, as_json: JsonFlag = False) -> None:
    """Describe the newest version of a store."""
    with working(as_json):
        facts = _gather(open_store(store))
    show(facts, _describe(facts), as_json)


def _gather(store: Store) -> dict[str, Any]:
    selection = selection_of(store)
    snapshot = selection.snapshot
    episodes, parts = store.episodes, snapshot.parts.values()
    states = Ledger(snapshot.table("sources")).latest.values()
    statuses = Counter(state.status for state in states)
    every_field = {name for signature in selection.signatures for name in signature.fields}
    return {
        "path": snapshot.backend.location,
        "version": store.version,
        "created": snapshot.manifest.created,
        "episodes": len(store),
        "steps": store.num_steps,
        "length": _spread(episodes["length"]),
        "return": _spread(episodes["return"]),
        "splits": _count(episodes["split"], SPLITS),
        "endings": _count(episodes["ending"], ENDINGS),
        "fields": schema_to_json(store.fields),
        "partial_fields": sorted(every_field - store.fields.keys()),
        "meta": sorted(name for name in episodes.column_names if name.startswith(META)),
        "sources": {status: statuses[status] for status in ("ingested", "refused")},
        "quarantined": len(store.quarantine),
        "excluded": len(snapshot.table("episodes")) - len(store),
        "stored_bytes": sum(part.stored_bytes for part in parts),
        "recipe": snapshot.manifest.recipe,
    }


def _spread(column: pa.ChunkedArray) -> dict[str, float] | None:
    mean = pc.mean(column).as_py()
    return None if mean is None else {**pc.min_max(column).as_py(), "mean": mean}


def _count(column: pa.ChunkedArray, names: tuple[str, ...]) -> dict[str, int]:
    return {name: pc.sum(pc.equal(column, name), min_count=0).as_py() for name in names}


def _describe(facts: dict[str, Any]) -> str:
    rows = {
        "episodes": f"{facts['episodes']:,}, with {facts['steps']:,} steps",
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
        "on disk": f"{facts['stored_bytes'] / 1e6:,.2f} MB",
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
