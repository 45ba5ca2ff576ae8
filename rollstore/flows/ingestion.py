"""The ingest flow: plan from the ledger, read batches of sources in parallel, commit once."""

from collections.abc import Iterator

from prefect import flow, get_run_logger
from prefect.futures import PrefectFuture, as_completed
from prefect.utilities.annotations import quote

from rollstore.progress import meter, metering
from rollstore.summary import Summary, describe
from rollstore.tasks.batch import Receipt
from rollstore.tasks.committing.finish import discard_parts
from rollstore.tasks.plan import Plan, count_workers
from rollstore.tasks.prefect_tasks import commit_task, plan_task, read_task


@flow(name="ingest", persist_result=False)
def ingest(
    sources: list[str], into: str, recipe: str | None = None, workers: int | None = None
) -> Summary:
    """Read logs into a store, as one new version if anything is new."""
    logger = get_run_logger()
    workers = count_workers(workers)
    with metering(lines=False):
        plan = plan_task(sources, into, recipe, workers)
        meter().begin("Reading", plan.work)
        receipts: list[Receipt] = []
        try:
            for receipt in _read_batches(plan, workers):
                receipts.append(receipt)
                logger.info("Read batch %d of %d", len(receipts), len(plan.batches))
        except BaseException:
            meter().close()  # Stops the other tasks, which the task runner would wait for.
            discard_parts(plan, receipts)
            raise
        # `quote` keeps Prefect from searching every source and receipt for futures.
        summary: Summary = commit_task(quote(plan), quote(receipts))  # type: ignore[call-overload]
    logger.info("%s", describe(summary))
    return summary


def _read_batches(plan: Plan, workers: int) -> Iterator[Receipt]:
    """At most `workers` tasks run at a time, whichever task runner the flow has."""
    running: list[PrefectFuture[Receipt]] = []
    for batch in plan.batches:
        if len(running) == workers:
            done = next(as_completed(running))
            running.remove(done)
            yield done.result()
        running.append(read_task.submit(quote(batch)))  # type: ignore[call-overload]
    for done in as_completed(running):
        yield done.result()
