"""The steps as Prefect tasks. The ledger decides what is redone, so nothing is cached."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from rollstore.errors import IngestError, TransientError
from rollstore.storage.snapshot import writer_lease
from rollstore.summary import Summary
from rollstore.tasks.committing.finish import finish
from rollstore.tasks.plan import Plan, SourceBatch, make_plan
from rollstore.tasks.worker import Receipt, read_batch
from rollstore.text import visible

TASK_PAUSES = [1.0, 10.0, 60.0]  # Between tries of a task, in seconds.

_Work = TypeVar("_Work")


def _may_pass(task: Any, task_run: Any, state: Any) -> bool:
    return isinstance(state.result(raise_on_failure=False), TransientError)


def step(name: str, function: Callable[..., Any]) -> Task[..., Any]:
    """A task that is tried again after an error that may pass.

    Each can run twice: workers publish nothing, and a commit that got through finds itself.
    Its runs are named after their batch, or else after the flow's run.
    """

    def run_name(parameters: dict[str, Any]) -> str:
        return f"{name} {parameters['sealed'].name if 'sealed' in parameters else flow_run.name}"

    return Task(
        function,
        name=name,
        task_run_name=cast(Any, run_name),  # Prefect's type for it wants more than a function.
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(TASK_PAUSES),
        retry_delay_seconds=TASK_PAUSES,
        retry_condition_fn=_may_pass,
    )


class OpaqueBatch(Generic[_Work]):
    """A batch that Prefect and Dask do not search for futures. Dask would unpack a `quote`."""

    def __init__(self, batch: _Work, name: str) -> None:
        self.batch, self.name = batch, name


def _read(sealed: OpaqueBatch[SourceBatch]) -> Receipt:
    return read_batch(sealed.batch)


def _commit(plan: Plan, receipts: list[Receipt]) -> Summary:
    try:
        return finish(plan, receipts)
    except IngestError as error:  # Prefect logs its message, which has the names of files in it.
        error.message = visible(error.message, keep="\n")
        raise


lease_task = step("lease", writer_lease)
plan_task = step("plan", make_plan)
read_task = step("read", _read)
commit_task = step("commit", _commit)
