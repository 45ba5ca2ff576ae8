"""Registering the ingest deployment, and running it on its schedule until stopped."""

import json
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

# First, because it turns Prefect's analytics off before Prefect is imported.
from rollstore import flows  # isort: skip

from prefect import get_client, serve
from prefect.client.schemas import filters
from prefect.client.schemas.objects import (
    ConcurrencyLimitConfig,
    ConcurrencyLimitStrategy,
    StateType,
)
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron, Interval, Schedule
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from rollstore.errors import UsageError
from rollstore.flows.server import prefect_server
from rollstore.units import parse_seconds

_ONE_RUN_AT_A_TIME = ConcurrencyLimitConfig(
    limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
)
_UNFINISHED = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
# The server is asked for due runs a few times in each interval, but within these bounds.
_POLLS_PER_INTERVAL = 4
_LEAST_POLL_SECONDS, _MOST_POLL_SECONDS = 1, 10
_MOST_PARAMETER_BYTES = 500_000  # A Prefect server takes little more, unless it is set to.


def schedule_of(every: str | None, cron: str | None) -> Schedule:
    if every is not None and cron is None:
        if (seconds := parse_seconds("--every", every)) < 1:
            raise UsageError(f"--every must be at least 1s, not {every!r}.")
        return Interval(timedelta(seconds=seconds))
    if cron is not None and every is None:
        try:
            return Cron(cron, timezone="UTC")
        except ValueError:
            raise UsageError(f'--cron must be like "0 * * * *", not {cron!r}.') from None
    raise UsageError('Give one schedule: --every 10m, or --cron "0 * * * *".')


def serve_ingest(
    parameters: dict[str, Any],
    schedule: Schedule,
    name: str,
    port: int | None,
    on_ready: Callable[[str], None],
) -> None:
    """Run the ingest flow on a schedule until the process is stopped.

    `parameters` are the flow's, with absolute paths. `on_ready` is given the UI's address.
    """
    if len(json.dumps(parameters)) > _MOST_PARAMETER_BYTES:
        raise UsageError(
            f"{len(parameters['sources']):,} sources are more than a deployment can hold. Give "
            'their folder, or a glob in quotes such as "logs/*.pkl". Those also cover new files.'
        )
    os.environ.setdefault("PREFECT_FLOWS_HEARTBEAT_FREQUENCY", "30")  # For the runs' processes.
    with prefect_server(scheduling=True, port=port) as address:
        _take_over(name, parameters["into"])
        deployment: Any = flows.ingest.to_deployment(
            name,
            schedule=schedule,
            parameters=parameters,
            concurrency_limit=_ONE_RUN_AT_A_TIME,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        on_ready(address)
        seconds = schedule.interval.total_seconds() if schedule.interval else 60
        poll = min(max(seconds / _POLLS_PER_INTERVAL, _LEAST_POLL_SECONDS), _MOST_POLL_SECONDS)
        serve(deployment, print_starting_message=False, query_seconds=poll, prefetch_seconds=0)


def _take_over(name: str, store: str) -> None:
    """Take over an earlier deployment of this name, or refuse if it is still another's.

    Its unfinished runs are marked as crashed. One that was killed together with an earlier `serve`
    would otherwise still hold the one slot.
    """
    with get_client(sync_client=True) as client:
        try:
            known = client.read_deployment_by_name(f"{flows.ingest.name}/{name}")
        except ObjectNotFound:
            return
        theirs = known.parameters.get("into")
        scheduled = not known.paused and any(each.active for each in known.schedules)
        if known.work_pool_name or (theirs != store and scheduled):
            raise UsageError(
                f"The deployment {flows.ingest.name}/{name} already ingests into {theirs}. Give "
                "this one another with --name, or delete that one in Prefect."
            )
        state = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=_UNFINISHED))
        for run in client.read_flow_runs(
            deployment_filter=filters.DeploymentFilter(
                id=filters.DeploymentFilterId(any_=[known.id])
            ),
            flow_run_filter=filters.FlowRunFilter(state=state),
        ):
            client.set_flow_run_state(run.id, Crashed(message="Its process is gone."), force=True)
