"""Where a flow's batches are read: on its own task runner, or on Dask."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from multiprocessing import resource_tracker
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
            with _shielded_start() if dask == "local" else nullcontext():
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


@contextmanager
def _shielded_start() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends, and keep it from the processes that start within it.

    A terminal sends it to all of them, and a cluster that is half started cannot be closed. They
    inherit the blocked signal, so that only this process acts on it, by closing the whole cluster.
    """
    if threading.current_thread() is not threading.main_thread():  # No other can set a handler.
        yield
        return
    resource_tracker.ensure_running()  # Its start would unblock the signal.
    pressed: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler)
        if pressed:
            signal.raise_signal(signal.SIGINT)
