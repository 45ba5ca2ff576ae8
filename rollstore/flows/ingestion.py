"""The ingest flow: plan from the ledger, read batches of sources in parallel, commit once."""

from collections.abc import Iterator
from typing import Any

from prefect import flow, get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.futures import PrefectFuture, as_completed
from prefect.utilities.annotations import quote

from rollstore.flows.reports import announce, best_effort, report_failure, report_ingestion
from rollstore.flows.runners import Runner, require_dask, task_runner
from rollstore.flows.unattended import prepare_unattended
from rollstore.progress import meter, metering
from rollstore.storage.backends import open_backend
from rollstore.storage.commit import discard_unlisted
from rollstore.summary import Summary, describe
from rollstore.tasks.plan import Plan
from rollstore.tasks.prefect_tasks import OpaqueBatch, commit_task, lease_task, plan_task, read_task
from rollstore.tasks.request import Request
from rollstore.tasks.worker import Receipt, parts_of


@flow(name="ingest", persist_result=False)
def ingest(
    sources: list[str],
    into: str,
    recipe: str | None = None,
    workers: int | None = None,
    mirror: bool = False,
    retry: bool = False,
    settle: str | float | None = None,
    dask: str | None = None,
) -> Summary:
    """Read logs into a store, as one new version if anything is new."""
    prepare_unattended(*sources, into, recipe)
    require_dask(dask)
    request = Request.of(sources, into, recipe, workers, mirror, retry, settle)
    with lease_task(open_backend(into)), metering(lines=False), report_failure(into):
        # `quote` keeps Prefect from searching every source and receipt for futures.
        plan = plan_task(quote(request))
        receipts = _read(plan, dask, limited=dask is None or workers is not None)
        summary: Summary = commit_task(quote(plan), quote(receipts))
    get_run_logger().info("%s", describe(summary))
    announce(plan, summary)
    report_ingestion(into, summary)
    return summary


def _read(plan: Plan, dask: str | None, limited: bool) -> list[Receipt]:
    meter().begin("Reading", plan.work)
    receipts: list[Receipt] = []
    bar: Any = None
    total = len(plan.batches)
    with best_effort():
        bar = create_progress_artifact(0 if total else 100, description="Batches of sources read")
    with task_runner(dask if total else None, plan.request.workers) as runner:
        try:
            for receipt in _read_batches(plan, runner, plan.request.workers if limited else total):
                receipts.append(receipt)
                get_run_logger().info("Read batch %d of %d", len(receipts), total)
                if dask:  # Its workers cannot reach this process's meter.
                    meter().advance(plan.work / total)
                with best_effort():
                    if bar is not None:
                        update_progress_artifact(bar, 100 * len(receipts) / total)
        except BaseException:
            meter().close()  # Stops the other threads, which the task runner would wait for.
            discard_unlisted(plan.base, parts_of(receipts))
            raise
    return receipts


def _read_batches(plan: Plan, runner: Runner, at_once: int) -> Iterator[Receipt]:
    running: list[PrefectFuture[Receipt]] = []
    for batch in plan.batches:
        if len(running) == at_once:
            done = next(as_completed(running))
            running.remove(done)
            yield done.result()
        running.append(runner.submit(read_task, {"sealed": OpaqueBatch(batch)}))
    for done in as_completed(running):
        yield done.result()
