"""What an ingestion did: the result of `rollstore.ingest`, and the output of `ingest --json`."""

from typing import Literal, TypedDict

Status = Literal["ingested", "unchanged", "refused", "ignored"]


class EpisodeCounts(TypedDict):
    """The store gains `added - removed` episodes. A replaced one is counted in neither."""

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
