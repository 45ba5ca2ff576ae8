"""Following the labels and exclusions of the stores that are sources.

The ledger notes those that a store had when it was last merged. Only what has changed there since
is brought again, so a merge does not undo an edit that was made here.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from rollstore.errors import listing
from rollstore.storage.catalog.ledger import SourceState, StoreEdits
from rollstore.storage.catalog.row_edits import column_or_nulls, updated
from rollstore.storage.catalog.tables import META, tuples, with_column
from rollstore.storage.recordings.lookup import KnownTakes
from rollstore.tasks.matching.matcher import Matcher
from rollstore.tasks.matching.pool import Arrival
from rollstore.tasks.matching.result import Result
from rollstore.units import counted


class MergedEdits:
    """The edits that a run's sources bring. A log brings none."""

    def __init__(self) -> None:
        self.of: dict[Arrival, StoreEdits] = {}
        # What the last merge brought, by source and `source_row`.
        self._lifted_reasons: dict[Arrival, dict[int, str]] = defaultdict(dict)
        self._last_labels: dict[tuple[str, int], dict[str, Any]] = {}

    def admit(self, arrival: Arrival, derived: dict[str, str]) -> None:
        """Note a source's edits, and take those that are not new out of its rows."""
        found, before = arrival.found, arrival.previous.edits if arrival.previous else None
        is_plain = found["labels"].null_count == found["excluded"].null_count == len(found)
        if is_plain and not (derived or before):
            return
        before = before or StoreEdits({}, {}, {})
        self.of[arrival] = now = StoreEdits({}, {}, derived)
        new_reasons, new_labels = [], []
        rows = tuples(found, "source_row", "excluded", "labels")
        each = zip(rows, _keys(found), _last_keys(arrival), strict=True)
        for i, ((row, reason, text), key, last_key) in enumerate(each):
            if reason is not None:
                now.excluded[key] = reason
            elif last_key in before.excluded:
                self._lifted_reasons[arrival][row] = before.excluded[last_key]
            new_reasons.append(None if last_key in before.excluded else reason)

            if labels := json.loads(text or "{}"):
                now.labels[key] = labels
            last = before.labels.get(last_key, {})
            new = _changed(labels, last)
            for name in last.keys() - labels.keys():  # As a rollback there leaves it.
                new[name] = column_or_nulls(found, META + name)[i].as_py()
            if new:
                self._last_labels[arrival.state.path, row] = last
            new_labels.append(json.dumps(new) if new else None)
        found = with_column(found, "excluded", pa.array(new_reasons, pa.string()))
        arrival.found = with_column(found, "labels", pa.array(new_labels, pa.string()))

    def restore(
        self, matcher: Matcher, result: Result, known: KnownTakes, others: Iterable[SourceState]
    ) -> list[str]:
        """Restore what a store has restored, unless it is also excluded for another reason.

        `others` are the sources outside this run. Returns warnings.
        """
        if not self._lifted_reasons:
            return []
        columns = ["id", "take_hash", "recording", "excluded"]
        rows = pa.concat_tables([t.select(columns) for t in (known.everything(), result.added)])
        excluded = list(tuples(rows.filter(rows["excluded"].is_valid()), *columns))
        every = filter(None, [*self.of.values(), *(state.edits for state in others)])
        hashes = {int(key.partition(":")[0], 16) for edits in every for key in edits.excluded}
        blocked = {recording for _, steps, recording, _ in excluded if steps in hashes}

        lifted = {each: dict(self._lifted(each, matcher, result)) for each in self._lifted_reasons}
        free = {
            recording
            for episode, _, recording, reason in excluded
            if any(reasons.get(episode) == reason for reasons in lifted.values())
        } - blocked
        ids = pa.array([episode for episode, _, r, _ in excluded if r in free], pa.int64())
        result.changes.append(pa.table({"id": ids, "excluded": pa.nulls(len(ids), "string")}))
        result.added = updated(result.added, result.changes[-1])

        staying = {episode for episode, _, r, _ in excluded if r not in free} - result.replaced
        return [
            f"{arrival.state.path}: it has restored {counted(len(theirs), 'episode')} that this "
            f"store or another source excludes too (ids {listing(theirs, 3)} here). To serve them, "
            "run `rollstore restore` on this store."
            for arrival, reasons in lifted.items()
            if (theirs := sorted(staying.intersection(reasons)))
        ]

    def clashing_labels(self, result: Result) -> Iterator[str]:
        """Warn where new labels replace some that were given here, or in another store."""
        if not self._last_labels:
            return
        clashes: dict[str, list[set[str]]] = defaultdict(list)
        for piece, parents in result.inheritance.parents.items():
            labels: dict[str, Any] = {}
            stored = [parent for parent in parents if parent.id is not None]
            for each in (*stored, piece, *(parent for parent in parents if parent.id is None)):
                given = json.loads(each.labels or "{}")
                if given and each.id is None:
                    last = self._last_labels.get((each.source, each.source_row), {})
                    others = _changed(labels, last)
                    if keys := _changed(given, others).keys() & others.keys():
                        clashes[each.source].append(keys)
                labels |= given
        for source, found in clashes.items():
            yield (
                f"{source}: its labels for {listing(sorted(set().union(*found)), 3)} replace other "
                f"labels on {counted(len(found), 'episode')}. To decide otherwise, label them here."
            )

    def _lifted(
        self, arrival: Arrival, matcher: Matcher, result: Result
    ) -> Iterator[tuple[int, str]]:
        """The ids here of the episodes that a store has restored, each with its former reason."""
        for take in matcher.found[arrival]:
            if (reason := self._lifted_reasons[arrival].get(take.pieces[0].source_row)) is not None:
                ids, _ = result.ids_serving(take, set())
                yield from ((episode, reason) for episode in ids)


def _keys(found: pa.Table) -> list[str]:
    """A name for each row that outlasts new annotations, and that tells copies apart."""
    keys, copies = [], Counter[tuple[int, int]]()
    for steps, offset in tuples(found, "take_hash", "take_offset"):
        keys.append(f"{steps:x}:{offset}:{copies[steps, offset]}")
        copies[steps, offset] += 1
    return keys


def _last_keys(arrival: Arrival) -> list[str]:
    """Each row's key under the recipe of the last merge, or "" if that left the row out."""
    if arrival.catch_up is None:
        return _keys(arrival.found)
    earlier, rows = arrival.catch_up.found, arrival.found["source_row"].to_numpy()
    starts = earlier["source_row"].to_numpy()
    which = (starts + earlier["length"].to_numpy()).searchsorted(rows, "right")
    which[np.append(starts, 0)[which] > rows] = len(earlier)
    keys = [*_keys(earlier), ""]
    return [keys[i] for i in which]


def _changed(values: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    return {key: v for key, v in values.items() if key not in before or before[key] != v}
