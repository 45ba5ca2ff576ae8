"""Choosing a store's schema, and quarantining the episodes that disagree with it."""

import json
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
            _suggest_casts(schema, parts[name].core, findings)
            if "read.multi_agent" in findings.reasons:
                findings.warn(
                    "Its agents were stacked on one axis. If the store holds such logs with the "
                    "agents apart, set read.multi_agent = false in a recipe."
                )
    return found


def _suggest_casts(schema: Schema, found: Schema, findings: Findings) -> None:
    """Name the casts that would let episodes in, if they differ only in the width of floats."""
    differing = [name for name in schema if schema[name] != found.get(name)]
    if schema.keys() == found.keys() and all(
        schema[name].shape == found[name].shape
        and schema[name].numpy_dtype.kind == found[name].numpy_dtype.kind == "f"
        for name in differing
    ):
        casts = ", ".join(f'{json.dumps(name)} = "{schema[name].dtype}"' for name in differing)
        findings.warn(
            "Its floats are of another width than the store's. To take its episodes, set "
            f"fields.cast = {{ {casts} }} in a recipe."
        )
