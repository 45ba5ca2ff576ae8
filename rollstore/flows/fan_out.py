"""Running a flow's batches in parallel, with a progress bar on the server."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from prefect import Task, get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.futures import PrefectFuture, as_completed

from rollstore.flows.reports import best_effort
from rollstore.flows.runners import Runner, task_runner
from rollstore.progress import meter
from rollstore.tasks.prefect_tasks import OpaqueBatch


def fan_out(
    task: Task[..., Any],
    batches: Sequence[OpaqueBatch[Any]],
    *,
    dask: str | None,
    workers: int,
    limited: bool,
    work: float,
    discard: Callable[[list[Any]], None],
) -> list[Any]:
    """Run a task on each batch, and give the results in the order in which they came.

    With `limited`, only `workers` run at once. `work` is the meter's total. If one fails, `discard`
    gets the results so far.
    """
    results: list[Any] = []
    bar: Any = None
    total = len(batches)
    with best_effort():
        bar = create_progress_artifact(0 if total else 100, description="Batches done")
    with task_runner(dask if total else None, workers) as runner:
        try:
            for result in _results(task, batches, runner, workers if limited else total):
                results.append(result)
                get_run_logger().info("Finished batch %d of %d", len(results), total)
                if dask:  # Its workers cannot reach this process's meter.
                    meter().advance(work / total)
                with best_effort():
                    if bar is not None:
                        update_progress_artifact(bar, 100 * len(results) / total)
        except BaseException:
            meter().close()  # Stops the other threads, which the task runner would wait for.
            discard(results)
            raise
    return results


def _results(
    task: Task[..., Any], batches: Sequence[OpaqueBatch[Any]], runner: Runner, at_once: int
) -> Iterator[Any]:
    running: list[PrefectFuture[Any]] = []
    for batch in batches:
        if len(running) == at_once:
            done = next(as_completed(running))
            running.remove(done)
            yield done.result()
        running.append(runner.submit(task, {"sealed": batch}))
    for done in as_completed(running):
        yield done.result()
