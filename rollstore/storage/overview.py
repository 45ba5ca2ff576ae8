"""A store in a few facts: what `rollstore info --json` prints."""

from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rollstore.episode import ENDINGS, SPLITS, schema_to_json
from rollstore.storage.catalog.ledger import Ledger
from rollstore.storage.catalog.tables import META
from rollstore.storage.store import Store, selection_of


def overview(store: Store) -> dict[str, Any]:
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
        "waiting": {name: int((~done).sum()) for name, done in selection.derived.items()},
        "sources": {status: statuses[status] for status in ("ingested", "refused")},
        "quarantined": len(store.quarantine),
        "excluded": pc.count(snapshot.table("episodes")["excluded"]).as_py(),
        "stored_bytes": sum(part.stored_bytes for part in parts),
        "recipe": snapshot.manifest.recipe,
    }


def _spread(column: pa.ChunkedArray) -> dict[str, float] | None:
    mean = pc.mean(column).as_py()
    return None if mean is None else {**pc.min_max(column).as_py(), "mean": mean}


def _count(column: pa.ChunkedArray, names: tuple[str, ...]) -> dict[str, int]:
    return {name: pc.sum(pc.equal(column, name), min_count=0).as_py() for name in names}
