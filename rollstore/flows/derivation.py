"""The derive flow: find the episodes that wait, compute batches in parallel, commit once."""

from prefect.runtime import flow_run
from prefect.utilities.annotations import quote

from rollstore.arguments import worker_count
from rollstore.flows.fan_out import fan_out
from rollstore.flows.reports import (
    DERIVED_EVENT,
    emit,
    literal,
    log_outcome,
    log_warnings,
    save_artifact,
)
from rollstore.flows.runners import require_dask
from rollstore.flows.store_flow import store_flow
from rollstore.flows.unattended import prepare_unattended
from rollstore.progress import meter, metering
from rollstore.storage.backends import open_backend
from rollstore.storage.commit import discard_unlisted
from rollstore.storage.snapshot import Snapshot
from rollstore.tasks.prefect_tasks import OpaqueBatch, lease_task, step
from rollstore.upkeep.derivation.computing import Computed, compute, scratch_parts
from rollstore.upkeep.derivation.plan import EpisodeBatch, plan_derivation
from rollstore.upkeep.derivation.publishing import (
    DerivationSummary,
    describe_derivation,
    publish_derivation,
)


def _compute(sealed: OpaqueBatch[tuple[EpisodeBatch, str]]) -> Computed:
    return compute(*sealed.batch)


_plan_task = step("plan", plan_derivation)
_compute_task = step("compute", _compute)
_commit_task = step("commit", publish_derivation)


@store_flow
def derive(
    store: str, function: str, name: str, workers: int | None = None, dask: str | None = None
) -> DerivationSummary:
    """Run "module:function" on the episodes that have not had `name` yet, as one new version."""
    prepare_unattended(store)
    require_dask(dask)
    at_once = worker_count(workers)
    backend = Snapshot.open(open_backend(store)).backend
    with lease_task(backend), metering(lines=False):
        plan = _plan_task(backend, name)
        meter().begin("Deriving", plan.episodes)
        results = fan_out(
            _compute_task,
            [
                OpaqueBatch((batch, function), f"batch {number} of {flow_run.name}")
                for number, batch in enumerate(plan.batches, 1)
            ],
            dask=dask,
            workers=at_once,
            limited=dask is None or workers is not None,
            work=plan.episodes,
            discard=lambda results: discard_unlisted(plan.base, scratch_parts(results)),
        )
        # `quote` keeps Prefect from searching every result for futures.
        summary: DerivationSummary = _commit_task(quote(plan), quote(results))
    text = describe_derivation(summary)
    log_outcome(text)
    log_warnings(summary["warnings"])
    if summary["committed"]:
        emit(DERIVED_EVENT, backend, summary["version"], name=name, episodes=summary["episodes"])
    save_artifact("derive", store, *map(literal, text.splitlines()))
    return summary
