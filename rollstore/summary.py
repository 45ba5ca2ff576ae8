"""What an ingestion did: the result of `rollstore.ingest`, and the output of `ingest --json`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal, TypedDict

Status = Literal["ingested", "unchanged", "refused", "ignored"]

_LISTED = 8  # Entries shown in each section of the text. The JSON has them all.
_SOURCE_SECTIONS = {"Ignored": "ignored", "Unchanged": "unchanged", "Refused": "refused"}


class EpisodeCounts(TypedDict):
    """What became of the episodes of a run.

    The store gains `added - removed` episodes. A replaced one is counted in neither.
    """

    added: int
    duplicate: int
    quarantined: int
    replaced: int
    removed: int


class RowCounts(TypedDict):
    """Where the rows went. `read` is the sum of the others."""

    read: int
    kept: int
    absorbing: int
    padding: int
    trimmed: int
    duplicate: int
    quarantined: int


class SourceResult(TypedDict):
    path: str
    status: Status
    reason: str | None


class Quarantined(TypedDict):
    """An episode that failed a check. It is rows `start` up to `stop` of its source."""

    source: str
    start: int
    stop: int
    check: str
    field: str | None
    expected: str
    found: str


class Summary(TypedDict):
    version: int | None
    committed: bool
    episodes: EpisodeCounts
    rows: RowCounts
    sources: list[SourceResult]
    quarantine: list[Quarantined]
    warnings: list[str]


def empty_summary(version: int | None) -> Summary:
    return Summary(
        version=version,
        committed=False,
        episodes=EpisodeCounts(added=0, duplicate=0, quarantined=0, replaced=0, removed=0),
        rows=RowCounts(
            read=0, kept=0, absorbing=0, padding=0, trimmed=0, duplicate=0, quarantined=0
        ),
        sources=[],
        quarantine=[],
        warnings=[],
    )


def set_aside(summary: Summary) -> bool:
    """Whether this run refused a source or quarantined an episode."""
    refused = any(source["status"] == "refused" for source in summary["sources"])
    return refused or bool(summary["quarantine"])


def explain(entry: Quarantined) -> str:
    """One line that says which episode was quarantined, and why."""
    subject = f"'{entry['field']}' " if entry["field"] else ""
    return (
        f"{entry['source']}, rows {entry['start']}:{entry['stop']}: {subject}failed the "
        f"{entry['check']} check: expected {entry['expected']}, found {entry['found']}"
    )


def headline(summary: Summary) -> str:
    version = summary["version"]
    if summary["committed"]:
        return f"Committed version {version}."
    return f"Nothing new. The store stays at version {version}." if version else "No logs yet."


def describe(summary: Summary) -> str:
    """The summary in a few lines, for a person."""
    statuses = Counter(source["status"] for source in summary["sources"])
    rows = {**summary["rows"]}
    lines = [headline(summary), f"  sources   {counts(statuses)}"]
    if rows.pop("read") or summary["quarantine"]:
        lines.append(f"  episodes  {counts(summary['episodes'])}")
        lines.append(f"  rows      {summary['rows']['read']:,} read: {counts(rows)}")
    sources = [source for source in summary["sources"] if source["reason"]]
    sections = {
        title: [f"{s['path']}: {s['reason']}" for s in sources if s["status"] == status]
        for title, status in _SOURCE_SECTIONS.items()
    }
    sections["Quarantined"] = [explain(entry) for entry in summary["quarantine"]]
    sections["Warnings"] = summary["warnings"]
    for title, entries in sections.items():
        if entries:
            lines += [f"{title}:", *(f"  {entry}" for entry in entries[:_LISTED])]
        if len(entries) > _LISTED:
            lines.append(f"  ... and {len(entries) - _LISTED:,} more; --json lists them all")
    return "\n".join(lines)


def counts(named: Mapping[Any, Any]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in named.items() if count) or "none"
