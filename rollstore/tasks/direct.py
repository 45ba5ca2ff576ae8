"""Ingestion without Prefect: the flow's steps, on a pool of threads."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextvars import copy_context

from rollstore.progress import meter, metering
from rollstore.summary import Summary
from rollstore.tasks.batch import Receipt, read_batch
from rollstore.tasks.committing.finish import discard_parts, finish
from rollstore.tasks.discover import PathLike, as_patterns
from rollstore.tasks.plan import Plan, count_workers, make_plan


def ingest(
    sources: PathLike | Iterable[PathLike],
    into: PathLike,
    *,
    recipe: PathLike | None = None,
    workers: int | None = None,
) -> Summary:
    """Read logs into the store at `into`, as one new version if anything is new.

    Each source is a file, a folder or a glob. `recipe` is the path of a TOML file; without one,
    the store's own applies. Returns the summary that `rollstore ingest --json` prints. A source or
    an episode that is set aside is listed there; if none can be read, `IngestError` is raised.
    """
    patterns = as_patterns(sources, recipe)
    workers = count_workers(workers)
    with metering(lines=False):
        plan = make_plan(patterns, into, recipe, workers)
        meter().begin("Reading", plan.work)
        return finish(plan, _read_batches(plan, workers))


def _read_batches(plan: Plan, workers: int) -> list[Receipt]:
    # Threads suffice: inflating, hashing and compressing all release the interpreter's lock.
    with ThreadPoolExecutor(workers) as pool:
        futures = [pool.submit(copy_context().run, read_batch, batch) for batch in plan.batches]
        try:
            return [future.result() for future in as_completed(futures)]
        except BaseException:
            meter().close()
            pool.shutdown(cancel_futures=True)
            done = [f.result() for f in futures if not f.cancelled() and f.exception() is None]
            discard_parts(plan, done)
            raise
