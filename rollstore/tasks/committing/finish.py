"""The last step of an ingestion, and the only one that publishes anything."""

from contextlib import suppress

from rollstore.errors import IngestError, StoreError, TransientError
from rollstore.progress import meter
from rollstore.storage.commit import Change, try_commit
from rollstore.storage.manifest import list_versions, read_manifest
from rollstore.storage.parts.part import part_key
from rollstore.storage.snapshot import Snapshot
from rollstore.summary import Summary, explain
from rollstore.tasks.committing.reconcile import reconcile
from rollstore.tasks.plan import REFUSED_BEFORE, STILL_CHANGING, Plan
from rollstore.tasks.worker import Receipt


def finish(plan: Plan, receipts: list[Receipt]) -> Summary:
    """Commit one version, unless there is nothing new."""
    meter().begin("Committing")
    head = plan.base
    while True:  # Each lost race is another writer's commit, so the store as a whole moves on.
        try:
            change, summary = reconcile(plan, receipts, head)
            empty = not (head.manifest.version or summary["episodes"]["added"])
            if plan.request.settle is not None and empty:  # The first good logs are yet to come.
                break
            _require_something_read(summary, change, watching=plan.request.settle is not None)
        except TransientError:
            raise  # Another try needs the parts.
        except BaseException:
            discard_parts(plan, receipts)
            raise
        if change is None:
            break
        if (manifest := try_commit(head, change)) is not None:
            summary["version"], summary["committed"] = manifest.version, True
            break
        head = Snapshot.head(head.backend)
    discard_parts(plan, receipts)
    return summary


def discard_parts(plan: Plan, receipts: list[Receipt]) -> None:
    """Remove the parts that this run wrote and that no version lists. In doubt, they stay."""
    backend = plan.base.backend
    unused = {part.name for receipt in receipts for part in receipt.parts}
    with suppress(StoreError):
        for version in list_versions(backend) if unused else ():
            if version > plan.base.manifest.version:
                unused -= Snapshot(backend, read_manifest(backend, version)).parts.keys()
        for name in unused:
            backend.discard(part_key(name))


def _require_something_read(summary: Summary, change: Change | None, watching: bool) -> None:
    """A run that watches a store's sources goes on, and records what it refused."""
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
        raise IngestError(
            "No logs were found. Give their files, or a folder that holds them.", summary
        )
    lines = "".join(f"\n  {reason}" for reason in reasons[:5] or summary["warnings"][:5])
    more = f"\n  ... and {len(reasons) - 5:,} more" if len(reasons) > 5 else ""
    raise IngestError(f"No episode could be read, so nothing was committed.{lines}{more}", summary)
