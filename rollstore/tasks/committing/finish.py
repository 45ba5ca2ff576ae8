"""The last step of an ingestion, and the only one that publishes anything."""

from rollstore.errors import IngestError
from rollstore.progress import meter
from rollstore.storage.commit import Change, commit
from rollstore.storage.snapshot import Snapshot
from rollstore.summary import Summary, empty_summary, explain
from rollstore.tasks.committing.reconcile import reconcile
from rollstore.tasks.plan import REFUSED_BEFORE, STILL_CHANGING, Plan
from rollstore.tasks.sources.stores import NOT_NAMED
from rollstore.tasks.sources.strays import PASSED_OVER, is_often_stray, passed_over
from rollstore.tasks.worker import Receipt, parts_of

_LISTED = 5  # Reasons in an error's message. Its summary has them all.


def finish(plan: Plan, receipts: list[Receipt]) -> Summary:
    """Commit one version, unless there is nothing new."""
    meter().begin("Committing")
    summary, watching = empty_summary(None), plan.request.settle is not None
    written = parts_of(receipts)

    def change_of(head: Snapshot) -> Change | None:
        nonlocal summary
        change, summary = reconcile(plan, receipts, head, written)
        summary["warnings"] += passed_over(summary)
        if watching and not (head.manifest.version or summary["episodes"]["added"]):
            return None  # The first good logs are yet to come.
        _require_something_read(summary, change, watching)
        return change

    outcome = commit(plan.base, change_of, written)
    if outcome.committed:
        summary["version"], summary["committed"] = outcome.version, True
        summary["warnings"] += outcome.warnings
    return summary


def _require_something_read(summary: Summary, change: Change | None, watching: bool) -> None:
    """Fail a run that could read nothing, unless it is watching the sources of a store."""
    logs = [source for source in summary["sources"] if source["status"] != "ignored"]
    refused = [
        f"{source['path']}: {source['reason']}"
        for source in logs
        if source["status"] == "refused" or (source["reason"] or "").startswith(REFUSED_BEFORE)
    ]
    if summary["version"] is None and (change is None or not len(change.append["episodes"])):
        reasons = refused + [explain(entry) for entry in summary["quarantine"]]
    elif logs and len(refused) == len(logs) and not watching:
        reasons = refused
    else:
        if not logs and not any(s["reason"] == STILL_CHANGING for s in summary["sources"]):
            summary["warnings"].append("No logs were found among the sources.")
        return
    if not logs:
        remedy = "Give their files, or a folder that holds them."
        if any(source["reason"] == NOT_NAMED.reason for source in summary["sources"]):
            remedy += " To merge stores, name each as a source."
        near = [each for each in summary["sources"] if _may_be_meant(each["path"], each["reason"])]
        remedy += "".join(f"\n  {each['path']}: {each['reason']}" for each in near[:_LISTED])
        raise IngestError(f"No logs were found. {remedy}", summary)
    lines = "".join(f"\n  {reason}" for reason in (reasons or summary["warnings"])[:_LISTED])
    more = f"\n  ... and {len(reasons) - _LISTED:,} more" if len(reasons) > _LISTED else ""
    raise IngestError(f"No episode could be read, so nothing was committed.{lines}{more}", summary)


def _may_be_meant(path: str, reason: str | None) -> bool:
    """Whether an ignored file is of a kind that can hold logs, so that its reason is of use."""
    return is_often_stray(path) or ".tfrecord" in path or (reason or "").startswith(PASSED_OVER)
