"""Following the labels, exclusions and derived fields of the stores that are sources.

The ledger notes those that a store had when it was last merged. Only what has changed there since
is brought again, so a merge does not undo an edit that was made here.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.episode import Signature
from rollstore.errors import listing
from rollstore.storage.catalog.ledger import Ledger, StoreEdits, held_ids
from rollstore.storage.catalog.row_edits import updated
from rollstore.storage.catalog.tables import tuples, with_column
from rollstore.storage.recordings.lookup import KnownTakes
from rollstore.storage.snapshot import Snapshot
from rollstore.tasks.committing.catalog_update import CatalogUpdate
from rollstore.tasks.matching.pool import Arrival
from rollstore.tasks.matching.result import Result
from rollstore.units import counted


class MergedEdits:
    """The edits that a run's sources bring. A log brings none."""

    def __init__(self, head: Snapshot) -> None:
        self.of: dict[Arrival, StoreEdits] = {}
        self.warnings: list[str] = []
        self._head = head
        self._labels: dict[str, dict[str, Any]] = defaultdict(dict)  # So far, by digest.
        self._restored: dict[str, dict[str, str]] = {}  # By source and digest: the former reason.

    def admit(self, arrival: Arrival, derived: dict[str, str]) -> None:
        """Note a source's edits, and take those that are not new out of its rows."""
        found, before = arrival.found, arrival.previous.edits if arrival.previous else None
        is_plain = found["labels"].null_count == found["excluded"].null_count == len(found)
        if is_plain and not (derived or before):
            return
        before = before or StoreEdits({}, {}, {})
        digests = [digest.hex() for digest in found["digest"].to_pylist()]
        reasons = list(zip(digests, found["excluded"].to_pylist(), strict=True))
        texts = zip(digests, found["labels"].to_pylist(), strict=True)
        labels = [(digest, json.loads(text) if text else {}) for digest, text in texts]
        self.of[arrival] = now = StoreEdits(
            excluded={digest: reason for digest, reason in reasons if reason is not None},
            labels={digest: values for digest, values in labels if values},
            derived=derived,
        )
        served = set(digests).difference(now.excluded)
        if restored := {d: reason for d, reason in before.excluded.items() if d in served}:
            self._restored[arrival.state.path] = restored

        new_reasons = [None if digest in before.excluded else reason for digest, reason in reasons]
        new_labels = [_changed(values, before.labels.get(digest, {})) for digest, values in labels]
        self._warn_of_clashes(arrival, dict(zip(digests, new_labels, strict=True)), before)
        found = with_column(found, "excluded", pa.array(new_reasons, pa.string()))
        as_text = [json.dumps(values) if values else None for values in new_labels]
        arrival.found = with_column(found, "labels", pa.array(as_text, pa.string()))

    def restore(self, result: Result, known: KnownTakes, ledger: Ledger) -> None:
        """Restore what a store has restored, unless it is also excluded for another reason."""
        if not self._restored:
            return
        columns = ["id", "digest", "recording", "excluded"]
        rows = pa.concat_tables([t.select(columns) for t in (known.everything(), result.added)])
        rows = rows.filter(rows["excluded"].is_valid())
        elsewhere = {digest for _, edits in ledger.edits() for digest in edits.excluded}
        blocked = set(_with_digests(rows, elsewhere)["recording"].to_pylist())
        for source, reasons in self._restored.items():
            theirs = tuples(_with_digests(rows, reasons), *columns)
            free = {r for _, digest, r, why in theirs if why == reasons[digest.hex()]} - blocked
            ids = rows["id"].filter(np.isin(rows["recording"].to_numpy(), list(free)))
            result.changes.append(pa.table({"id": ids, "excluded": pa.nulls(len(ids), "string")}))
            result.added = updated(result.added, result.changes[-1])
            if staying := [episode for episode, _, r, _ in theirs if r not in free]:
                self.warnings.append(
                    f"{source}: it has restored {counted(len(staying), 'episode')} that this store "
                    f"or another source excludes too (ids {listing(staying, 3)} here). To serve "
                    "them, run `rollstore restore` on this store."
                )

    def _warn_of_clashes(
        self, arrival: Arrival, new: dict[str, dict[str, Any]], before: StoreEdits
    ) -> None:
        """Warn where new labels replace some that were given here, or in another store."""
        new = {digest: values for digest, values in new.items() if values}
        stored = self._head.with_digests(list(map(bytes.fromhex, new)))
        for digest, text in tuples(stored, "digest", "labels"):
            self._labels.setdefault(digest.hex(), json.loads(text or "{}"))
        clashes: dict[str, set[str]] = {}
        for digest, values in new.items():
            others = _changed(self._labels[digest], before.labels.get(digest, {}))
            if keys := _changed(values, others).keys() & others.keys():
                clashes[digest] = keys
            self._labels[digest] |= values
        if clashes:
            named = listing(sorted(set().union(*clashes.values())), 3)
            self.warnings.append(
                f"{arrival.state.path}: its labels for {named} replace other labels on "
                f"{counted(len(clashes), 'episode')}. To decide otherwise, label them here."
            )


def mixed_fields(
    head: Snapshot, ledger: Ledger, catalog: CatalogUpdate, signatures: Mapping[str, Signature]
) -> Iterator[str]:
    """Warn of each field that a merged store had derived, and that other episodes have too."""
    givers = defaultdict(list)
    for state, edits in ledger.edits():
        for field, name in edits.derived.items():
            givers[field, name].append(state)
    if not givers:
        return
    rows = catalog.next_episodes()
    rows = rows.filter(rows["excluded"].is_null())
    for (field, name), states in givers.items():
        if any(field in each.fields for each in head.manifest.derivations):
            continue  # This store derives it anew for every episode.
        parts = [p for p in rows["part"].unique().to_pylist() if field in signatures[p].fields]
        having = rows.filter(pc.is_in(rows["part"], pa.array(parts, pa.string())))
        others = having["source"].filter(~np.isin(having["id"].to_numpy(), held_ids(states)))
        if 0 < len(others) < len(having):
            yield (
                f"'{field}' is from the derivation '{name}' in the episodes of "
                f"{listing([state.path for state in states], 3)}, and not in "
                f"{counted(len(others), 'episode')} of {listing(others.unique().to_pylist(), 3)}. "
                "Batches will mix the two. Derive it in every source, or in this store."
            )


def _changed(values: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    return {key: v for key, v in values.items() if key not in before or before[key] != v}


def _with_digests(rows: pa.Table, digests: Collection[str]) -> pa.Table:
    wanted = pa.array(map(bytes.fromhex, digests), rows["digest"].type)
    return rows.filter(pc.is_in(rows["digest"], wanted))
