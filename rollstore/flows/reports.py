"""What a run leaves on the Prefect server: logs and artifacts for people, events for automations.

Text from logs stays text in all of them, and none grows with the number of sources.
"""

import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import xxhash
from prefect import get_run_logger
from prefect.artifacts import Artifact, create_markdown_artifact
from prefect.events import emit_event

from rollstore.storage.backends.base import Backend
from rollstore.storage.manifest import Manifest, read_manifest
from rollstore.text import visible

EVENT = "rollstore.episodes.changed"
DERIVED_EVENT = "rollstore.episodes.derived"
SET_ASIDE_EVENT = "rollstore.logs.set-aside"
_MOST_ROWS = 500  # In one table of an artifact.
_MOST_LINES = 20  # Of one list in a log or an event.
_LONGEST_LINE = 1000

_Row = TypeVar("_Row", bound=Mapping[str, Any])


def one_line(text: object) -> str:
    """Text with its control characters spelled out, and without its middle if it is long."""
    line, half = visible(str(text)), _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]} ... {line[-half:]}"


def bounded(lines: Sequence[str]) -> list[str]:
    """The first lines, each cut short, and the number of the others."""
    return [*map(one_line, lines[:_MOST_LINES]), *_the_rest(lines, _MOST_LINES)]


def log_outcome(text: str) -> None:
    get_run_logger().info("%s", "\n".join(bounded(text.split("\n"))))


def log_warnings(warnings: Sequence[str]) -> None:
    for line in bounded(warnings):
        get_run_logger().warning("%s", line)


def literal(text: object) -> str:
    """Escape text so that Markdown shows it as it is, in a paragraph or in a table's cell."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", one_line(text))


def table(title: str, rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """A heading and a table, as blocks of Markdown. No blocks if there are no rows."""
    if not rows:
        return []
    body = [_table_line(rows[0]), "|" + "---|" * len(rows[0])]
    body += [_table_line(row.values()) for row in rows[:_MOST_ROWS]]
    return [f"## {title}", "\n".join(body), *_the_rest(rows, _MOST_ROWS)]


def not_shown(rows: Sequence[_Row], markdown: str) -> list[_Row]:
    """The rows that an earlier `table` did not have. Those that it cut off go by their number."""
    shown = set(markdown.split("\n"))
    if shown.issuperset(_the_rest(rows, _MOST_ROWS)):
        rows = rows[:_MOST_ROWS]
    return [row for row in rows if _table_line(row.values()) not in shown]


def save_artifact(kind: str, store: str, *blocks: str) -> None:
    """Save blocks of Markdown as an artifact of the run.

    Artifacts of one kind and store share a key, so Prefect shows them as a history.
    """
    with best_effort():
        markdown = "\n\n".join([f"# {literal(store)}", *blocks])
        create_markdown_artifact(markdown, key=_key(kind, store), description=kind.capitalize())


def last_artifact(kind: str, store: str) -> str:
    """The Markdown that was last saved for a store, if any."""
    artifact: Any = Artifact.get(_key(kind, store))
    return str(artifact.data) if artifact else ""


@contextmanager
def best_effort() -> Iterator[None]:
    """Log an error in reporting as a warning, so that it cannot fail a run whose work is good."""
    try:
        yield
    except Exception as error:
        log_warnings([f"A report could not be made: {error}"])


def resource(backend: Backend, manifest: Manifest) -> dict[str, str]:
    """A store, as the subject of an event."""
    return {
        "prefect.resource.id": f"rollstore.store.{manifest.store_id}",
        "prefect.resource.name": backend.location,
    }


def emit(event: str, backend: Backend, version: int, **details: object) -> None:
    """Emit an event about a commit. Its id is the commit's."""
    with best_effort():
        manifest = read_manifest(backend, version)
        emit_event(
            event,
            resource(backend, manifest),
            payload={"store": backend.location, "version": version, **details},
            id=uuid.UUID(manifest.commit_id),
        )


def _key(kind: str, store: str) -> str:
    return f"{kind}-{xxhash.xxh32_hexdigest(store.encode())}"


def _table_line(cells: Iterable[object]) -> str:
    return f"| {' | '.join('' if cell is None else literal(cell) for cell in cells)} |"


def _the_rest(items: Sequence[object], shown: int) -> list[str]:
    return [f"And {len(items) - shown:,} more."] if len(items) > shown else []
