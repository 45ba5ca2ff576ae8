"""Choosing a store's schema, and quarantining the episodes that disagree with it."""

from collections import Counter
from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from rollstore.episode import Field, Schema, Signature, schema_difference
from rollstore.logs.findings import Findings


def majority_schema(tables: Iterable[pa.Table], parts: Mapping[str, Signature]) -> Schema:
    """The schema of most episodes, so that one odd file cannot quarantine the rest."""
    votes: Counter[tuple[tuple[str, Field], ...]] = Counter()
    for table in tables:
        for name, count in Counter(table["part"].to_pylist()).items():
            votes[tuple(sorted(parts[name].core.items()))] += count
    return dict(votes.most_common(1)[0][0]) if votes else {}


def conforming(
    found: pa.Table, schema: Schema, parts: Mapping[str, Signature], findings: Findings
) -> pa.Table:
    for name in found["part"].unique().to_pylist():
        if difference := schema_difference(schema, parts[name].core):
            there = pc.equal(found["part"], name)
            for episode in found.select(["source_row", "length"]).filter(there).to_pylist():
                findings.reject(episode["source_row"], episode["length"], "schema", *difference)
            found = found.filter(pc.invert(there))
    return found
