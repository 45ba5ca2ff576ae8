"""Adding up what happened to each source into a run's summary."""

from collections import Counter, defaultdict
from typing import cast

from rollstore.episode import Bools, Ints
from rollstore.logs.findings import Findings
from rollstore.storage.catalog.ledger import Outcome
from rollstore.summary import RowCounts, SourceResult, Status, Summary, empty_summary
from rollstore.tasks.committing.like_warnings import merged
from rollstore.tasks.sources.discover import printable


class SummaryBuilder:
    """Collects the summary, a source at a time."""

    def __init__(self, version: int) -> None:
        self._summary = empty_summary(version or None)
        self._rows: Counter[str] = Counter(self._summary["rows"])
        self._warned: dict[str, list[str]] = defaultdict(list)

    def source(self, path: str, status: Status, reason: str | None) -> None:
        result: SourceResult = {"path": printable(path), "status": status, "reason": reason or None}
        self._summary["sources"].append(result)

    def episodes(self, findings: Findings, lengths: Ints, kept: Bools) -> Outcome:
        """Count a source's episodes. Those that are not `kept` are duplicates."""
        rows = dict.fromkeys(self._rows, 0) | findings.rows
        rows["kept"] += int(lengths[kept].sum())
        rows["duplicate"] += int(lengths[~kept].sum())
        self._rows.update(rows)
        self._summary["episodes"]["duplicate"] += int((~kept).sum())
        self._summary["episodes"]["quarantined"] += len(findings.quarantine)
        self._summary["quarantine"] += findings.quarantine
        for warning in findings.warnings:
            self._warned[warning].append(findings.source)
        return Outcome(rows=cast(RowCounts, rows), warnings=list(findings.warnings))

    def total(self, added: int = 0, replaced: int = 0, removed: int = 0) -> Summary:
        summary = self._summary
        summary["episodes"].update({"added": added, "replaced": replaced, "removed": removed})
        summary["rows"] = cast(RowCounts, dict(self._rows))
        summary["warnings"] += merged(self._warned)
        return summary
