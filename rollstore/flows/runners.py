"""Where a flow's batches are read: on its own task runner, or on Dask."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from prefect.context import FlowRunContext
from prefect.task_runners import TaskRunner

from rollstore.errors import RollstoreError, UsageError

Runner = TaskRunner[Any]


def require_dask(dask: str | None) -> None:
    """Refuse `dask` if it is not installed, even in a run that has nothing to read."""
    if dask is not None and find_spec("prefect_dask") is None:
        raise UsageError('This needs Dask. Install rollstore with the extra "dask".')


@contextmanager
def task_runner(dask: str | None, workers: int) -> Iterator[Runner]:
    """The flow's own runner, or a Dask one if `dask` is "local" or a scheduler's address."""
    if dask is None:
        context = FlowRunContext.get()
        assert context is not None
        yield context.task_runner
        return
    from distributed import KilledWorker
    from prefect_dask.task_runners import DaskTaskRunner

    local = {
        "n_workers": workers,
        "threads_per_worker": 1,
        "memory_limit": 0,  # Dask would count the mapped pages of a large log, and kill its reader.
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.ERROR,
    }
    runner = (
        DaskTaskRunner(cluster_kwargs=local) if dask == "local" else DaskTaskRunner(address=dask)
    )
    with runner:
        try:
            runner.client.scheduler_info()
        except (OSError, ValueError) as error:
            raise UsageError(
                f'Cannot reach Dask at {dask}: {str(error).rstrip(".")}. Give "local", or the '
                "address of a running scheduler, such as tcp://host:8786."
            ) from error
        try:
            yield runner
        except KilledWorker as error:
            raise RollstoreError(
                "One batch killed every Dask worker that tried it, so nothing was "
                "committed. Give the workers more memory, and see their logs."
            ) from error
