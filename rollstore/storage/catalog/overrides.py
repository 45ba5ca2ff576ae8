"""Per-episode values that were given after ingestion, and win over a log's own.

Two columns hold them as JSON: `labels` maps a key to its value, and `derived` maps the name of each
derivation that has seen the episode to the values that it gave. The `meta.*` columns show the
result.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rollstore.storage.catalog.meta_columns import meta_column
from rollstore.storage.catalog.row_edits import updated
from rollstore.storage.catalog.tables import META, tuples


def with_overrides(rows: pa.Table) -> pa.Table:
    """The rows with their derived values in the `meta.*` columns, and their labels over those."""
    given = rows.filter(pc.or_(rows["derived"].is_valid(), rows["labels"].is_valid()))
    by_key: dict[str, dict[int, Any]] = defaultdict(dict)
    for episode, derived, labels in tuples(given, "id", "derived", "labels"):
        for values in (*json.loads(derived or "{}").values(), json.loads(labels or "{}")):
            for key, value in values.items():
                by_key[key][episode] = value
    for key, values in by_key.items():
        changes = {"id": list(values), META + key: meta_column(list(values.values()))}
        rows = updated(rows, pa.table(changes))
    return rows


def joined_labels(each: Iterable[str | None]) -> str | None:
    """Several values of the `labels` column as one. Later ones win."""
    labels = {key: value for text in each if text for key, value in json.loads(text).items()}
    return json.dumps(labels) if labels else None
