"""Telling what an ingestion did, so that someone hears of anything that it set aside."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from prefect.client.schemas.objects import State
from prefect.events import emit_event
from prefect.states import Completed

from rollstore.errors import IngestError
from rollstore.flows.reports import (
    EVENT,
    SET_ASIDE_EVENT,
    best_effort,
    bounded,
    emit,
    last_artifact,
    literal,
    log_warnings,
    not_shown,
    resource,
    save_artifact,
    table,
)
from rollstore.storage.snapshot import Snapshot, stored_recipe
from rollstore.summary import Quarantined, SourceResult, Summary, counts, explain, headline
from rollstore.tasks.plan import Plan


def report_ingestion(plan: Plan, summary: Summary, error: str | None = None) -> None:
    """Log the run's warnings, emit its events, and save its artifacts."""
    store, sources = plan.base.backend.location, summary["sources"]
    refused, quarantined = _refused(summary), summary["quarantine"]
    log_warnings(_reasons(refused, quarantined))
    log_warnings(summary["warnings"])
    _announce_change(plan, summary)
    if refused or quarantined:
        with best_effort():
            _announce_set_aside(plan.base, summary)
    totals: dict[str, Mapping[Any, Any]] = {
        "Sources": Counter(each["status"] for each in sources),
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
    set_aside = [*table("Refused sources", refused), *table("Quarantined episodes", quarantined)]
    save_artifact("quarantine", store, *set_aside or ["This run set nothing aside."])


@contextmanager
def report_failure(plan: Plan) -> Iterator[None]:
    try:
        yield
    except IngestError as error:
        report_ingestion(plan, error.summary, "No episode could be read.")
        raise


def partial_state(summary: Summary) -> State[Summary]:
    """The last state of a run that set something aside. Its caller still gets the summary."""
    numbers = {"refused": len(_refused(summary)), "quarantined": len(summary["quarantine"])}
    message = f"{headline(summary)} Set aside: {counts(numbers)}."
    return Completed(name="Partial", message=message, data=summary)


def _announce_change(plan: Plan, summary: Summary) -> None:
    """Emit `EVENT` if a commit changed what a trainer would see."""
    episodes, version = summary["episodes"], summary["version"]
    resplit = plan.recipe.split != stored_recipe(plan.base).split
    changed = episodes["added"] or episodes["replaced"] or episodes["removed"] or resplit
    if version and summary["committed"] and changed:
        emit(EVENT, plan.base.backend, version, episodes=episodes)


def _announce_set_aside(base: Snapshot, summary: Summary) -> None:
    """Emit `SET_ASIDE_EVENT` for what is news.

    A file that cannot be opened is refused by every run, so what the last run showed is no news.
    Nor is an episode that was in quarantine before its log grew and was read again.
    """
    store, refused, quarantined = base.backend.location, _refused(summary), summary["quarantine"]
    with best_effort():  # An alert that is repeated is better than one that is lost.
        shown = last_artifact("quarantine", store)
        refused, quarantined = not_shown(refused, shown), not_shown(quarantined, shown)
        if quarantined:
            known = set(map(_identity, base.table("quarantine").to_pylist()))
            quarantined = [each for each in quarantined if _identity(each) not in known]
    if refused or quarantined:
        payload = {
            "store": store,
            "version": summary["version"],
            "refused": len(refused),
            "quarantined": len(quarantined),
            "reasons": bounded(_reasons(refused, quarantined)),
        }
        emit_event(SET_ASIDE_EVENT, resource(base.backend, base.manifest), payload=payload)


def _identity(entry: Quarantined) -> tuple[object, ...]:
    return entry["source"], entry["start"], entry["check"], entry["field"]


def _refused(summary: Summary) -> list[SourceResult]:
    return [each for each in summary["sources"] if each["status"] == "refused"]


def _reasons(refused: list[SourceResult], quarantined: list[Quarantined]) -> list[str]:
    return [
        *(f"Refused {each['path']}: {each['reason']}" for each in refused),
        *(f"Quarantined {explain(each)}" for each in quarantined),
    ]
