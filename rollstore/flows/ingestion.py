"""The ingest flow: plan from the ledger, read batches of sources in parallel, commit once."""

from typing import cast

from prefect.utilities.annotations import quote

from rollstore.flows.fan_out import fan_out
from rollstore.flows.ingestion_reports import partial_state, report_failure, report_ingestion
from rollstore.flows.reports import log_outcome
from rollstore.flows.runners import require_dask
from rollstore.flows.store_flow import name_paths, store_flow
from rollstore.flows.unattended import prepare_unattended
from rollstore.progress import meter, metering
from rollstore.storage.backends import open_backend
from rollstore.storage.commit import discard_unlisted
from rollstore.summary import Summary, describe, set_aside
from rollstore.tasks.plan import SourceBatch
from rollstore.tasks.prefect_tasks import OpaqueBatch, commit_task, lease_task, plan_task, read_task
from rollstore.tasks.request import Request
from rollstore.tasks.worker import parts_of


@store_flow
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
    with lease_task(open_backend(into)), metering(lines=False):
        # `quote` keeps Prefect from searching every source and receipt for futures.
        plan = plan_task(quote(request))
        meter().begin("Reading", plan.work)
        receipts = fan_out(
            read_task,
            [_sealed(batch, into) for batch in plan.batches],
            dask=dask,
            workers=request.workers,
            limited=dask is None or workers is not None,
            work=plan.work,
            discard=lambda receipts: discard_unlisted(plan.base, parts_of(receipts)),
        )
        with report_failure(plan):
            summary: Summary = commit_task(quote(plan), quote(receipts))
    log_outcome(describe(summary))
    report_ingestion(plan, summary)
    return cast(Summary, partial_state(summary)) if set_aside(summary) else summary


def _sealed(batch: SourceBatch, into: str) -> OpaqueBatch[SourceBatch]:
    paths = [source.path for source in batch.sources]
    return OpaqueBatch(batch, f"{name_paths(paths)} into {name_paths([into])}")
