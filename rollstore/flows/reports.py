"""What a run leaves on the Prefect server: artifacts for people, and an event for automations."""

import re
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import xxhash
from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.events import emit_event

from rollstore.errors import IngestError
from rollstore.storage.backends.base import Backend
from rollstore.storage.manifest import read_manifest
from rollstore.storage.snapshot import stored_recipe
from rollstore.summary import Summary, counts, headline
from rollstore.tasks.plan import Plan
from rollstore.text import visible

EVENT = "rollstore.episodes.changed"
DERIVED_EVENT = "rollstore.episodes.derived"
_MOST_ROWS = 500  # In one table of an artifact.


def literal(text: object) -> str:
    """Escape text so that Markdown shows it as it is, in a paragraph or in a table's cell."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", visible(str(text)))


def table(title: str, rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """A heading and a table, as blocks of Markdown. No blocks if there are no rows."""

    def line(cells: Iterable[object]) -> str:
        return f"| {' | '.join('' if cell is None else literal(cell) for cell in cells)} |"

    if not rows:
        return []
    body = [line(rows[0]), "|" + "---|" * len(rows[0])]
    body += [line(row.values()) for row in rows[:_MOST_ROWS]]
    blocks = [f"## {title}", "\n".join(body)]
    if len(rows) > _MOST_ROWS:
        blocks.append(f"And {len(rows) - _MOST_ROWS:,} more.")
    return blocks


def save_artifact(kind: str, store: str, *blocks: str) -> None:
    """Save blocks of Markdown as an artifact of the run.

    Artifacts of one kind and store share a key, so Prefect shows them as a history.
    """
    with best_effort():
        key = f"{kind}-{xxhash.xxh32_hexdigest(store.encode())}"
        markdown = "\n\n".join([f"# {literal(store)}", *blocks])
        create_markdown_artifact(markdown, key=key, description=kind.capitalize())


@contextmanager
def best_effort() -> Iterator[None]:
    """Log an error in reporting as a warning, so that it cannot fail a run whose work is good."""
    try:
        yield
    except Exception as error:
        get_run_logger().warning("A report could not be made: %s", error)


def report_ingestion(store: str, summary: Summary, error: str | None = None) -> None:
    sources = summary["sources"]
    statuses = Counter(each["status"] for each in sources)
    totals: dict[str, Mapping[Any, Any]] = {
        "Sources": statuses,
        "Episodes": summary["episodes"],
        "Rows": summary["rows"],
    }
    save_artifact(
        "summary",
        store,
        literal(error or headline(summary)),
        "\n".join(f"- {name}: {counts(numbers)}" for name, numbers in totals.items()),
        *table("Sources", [each for each in sources if each["reason"]]),
        *table("Warnings", [{"warning": each} for each in summary["warnings"]]),
    )
    set_aside = [
        *table("Refused sources", [each for each in sources if each["status"] == "refused"]),
        *table("Quarantined episodes", summary["quarantine"]),
    ]
    save_artifact("quarantine", store, *set_aside or ["This run set nothing aside."])


@contextmanager
def report_failure(store: str) -> Iterator[None]:
    try:
        yield
    except IngestError as error:
        report_ingestion(store, error.summary, "No episode could be read.")
        raise


def announce(plan: Plan, summary: Summary) -> None:
    """Emit `EVENT` if a commit changed what a trainer would see."""
    episodes, version = summary["episodes"], summary["version"]
    resplit = plan.recipe.split != stored_recipe(plan.base).split
    changed = episodes["added"] or episodes["replaced"] or episodes["removed"] or resplit
    if version and summary["committed"] and changed:
        emit(EVENT, plan.base.backend, version, episodes=episodes)


def emit(event: str, backend: Backend, version: int, **details: object) -> None:
    """Emit an event about a commit. Its id is the commit's."""
    with best_effort():
        manifest = read_manifest(backend, version)
        emit_event(
            event,
            resource={
                "prefect.resource.id": f"rollstore.store.{manifest.store_id}",
                "prefect.resource.name": backend.location,
            },
            payload={"store": backend.location, "version": version, **details},
            id=uuid.UUID(manifest.commit_id),
        )
