"""The ingest flow: plan from the ledger, read batches of sources in parallel, commit once."""

from prefect import flow, get_run_logger
from prefect.utilities.annotations import quote

from rollstore.flows.fan_out import fan_out
from rollstore.flows.reports import announce, report_failure, report_ingestion
from rollstore.flows.runners import require_dask
from rollstore.flows.unattended import prepare_unattended
from rollstore.progress import meter, metering
from rollstore.storage.backends import open_backend
from rollstore.storage.commit import discard_unlisted
from rollstore.summary import Summary, describe
from rollstore.tasks.prefect_tasks import commit_task, lease_task, plan_task, read_task
from rollstore.tasks.request import Request
from rollstore.tasks.worker import parts_of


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
    reread: bool = False,
) -> Summary:
    """Read logs into a store, as one new version if anything is new."""
    prepare_unattended(*sources, into, recipe)
    require_dask(dask)
    request = Request.of(sources, into, recipe, workers, mirror, retry, settle, reread)
    with lease_task(open_backend(into)), metering(lines=False), report_failure(into):
        # `quote` keeps Prefect from searching every source and receipt for futures.
        plan = plan_task(quote(request))
        meter().begin("Reading", plan.work)
        receipts = fan_out(
            read_task,
            plan.batches,
            dask=dask,
            workers=request.workers,
            limited=dask is None or workers is not None,
            work=plan.work,
            discard=lambda receipts: discard_unlisted(plan.base, parts_of(receipts)),
        )
        summary: Summary = commit_task(quote(plan), quote(receipts))
    get_run_logger().info("%s", describe(summary))
    announce(plan, summary)
    report_ingestion(into, summary)
    return summary
