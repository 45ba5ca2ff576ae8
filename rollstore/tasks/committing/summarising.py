"""Adding up what happened to each source into a run's summary."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import cast

from rollstore.logs.findings import Findings
from rollstore.storage.catalog.ledger import Outcome
from rollstore.summary import RowCounts, SourceResult, Status, Summary, empty_summary
from rollstore.tasks.sources.discover import printable


class SummaryBuilder:
    """Collects the summary, a source at a time."""

    def __init__(self, version: int, first_new_id: int) -> None:
        self._summary = empty_summary(version or None)
        self._first_new_id = first_new_id
        self._rows: Counter[str] = Counter(self._summary["rows"])
        self._counted: set[int] = set()
        self._warned: dict[str, list[str]] = defaultdict(list)
        self._swaps: list[tuple[int, set[int]]] = []

    def source(self, path: str, status: Status, reason: str | None) -> None:
        result: SourceResult = {"path": printable(path), "status": status, "reason": reason or None}
        self._summary["sources"].append(result)

    def episodes(
        self, findings: Findings, ids: Sequence[int], lengths: Sequence[int], superseded: set[int]
    ) -> Outcome:
        new = {episode for episode in ids if episode >= self._first_new_id} - self._counted
        self._counted |= new
        self._swaps.append((len(new), superseded))
        rows = dict.fromkeys(self._rows, 0) | findings.rows
        for episode, length in zip(ids, lengths, strict=True):
            rows["kept" if episode in new else "duplicate"] += length
        self._rows.update(rows)
        self._summary["episodes"]["duplicate"] += len(ids) - len(new)
        self._summary["episodes"]["quarantined"] += len(findings.quarantine)
        self._summary["quarantine"] += findings.quarantine
        for warning in findings.warnings:
            self._warned[warning].append(findings.source)
        return Outcome(rows=cast(RowCounts, rows), warnings=list(findings.warnings))

    def total(self, appended: int, retired: set[int]) -> Summary:
        """`retired` are the ids that the store had before this run, and has no longer."""
        summary, unpaired, replaced = self._summary, set(retired), 0
        for new, superseded in self._swaps:
            replaced += min(new, len(superseded & unpaired))
            unpaired -= superseded
        summary["episodes"].update(
            {"added": appended - replaced, "replaced": replaced, "removed": len(retired) - replaced}
        )
        summary["rows"] = cast(RowCounts, dict(self._rows))
        for warning, (first, *others) in self._warned.items():
            more = f" and {len(others):,} more" if others else ""
            summary["warnings"].append(f"{first}{more}: {warning}")
        return summary
