"""Ingestion without Prefect: the flow's steps, on a pool of threads."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextvars import copy_context

from rollstore.arguments import PathLike
from rollstore.garbage_collector import collector_paused
from rollstore.progress import meter, metering
from rollstore.storage.backends import open_backend
from rollstore.storage.commit import discard_unlisted
from rollstore.storage.snapshot import writer_lease
from rollstore.summary import Summary
from rollstore.tasks.committing.finish import finish
from rollstore.tasks.plan import Plan, make_plan
from rollstore.tasks.request import Request
from rollstore.tasks.worker import Receipt, parts_of, read_batch


def ingest(
    sources: PathLike | Iterable[PathLike],
    into: PathLike,
    *,
    recipe: PathLike | None = None,
    workers: int | None = None,
    mirror: bool = False,
    retry: bool = False,
    settle: str | float | None = None,
    reread: bool = False,
) -> Summary:
    """Read logs into the store at `into`, as one new version if anything is new.

    Each source is a file, a folder, a glob, or another store, which is merged in. `recipe` is the
    path of a TOML file; without one, the store's own applies. Returns the summary that
    `rollstore ingest --json` prints. A source or an episode that is set aside is listed there; if
    none can be read, `IngestError` is raised.

    `mirror` removes the episodes that the sources no longer hold. `retry` reads again what was
    refused before. With `settle`, such as "10s", a file that changed more recently than
    that waits for another run, and finding no logs yet is no error. `reread` reads unchanged
    logs again, and replaces the episodes that come out differently, as they may after an upgrade.
    """
    return run_request(Request.of(sources, into, recipe, workers, mirror, retry, settle, reread))


def run_request(request: Request) -> Summary:
    with writer_lease(open_backend(request.into)), metering(lines=False):
        with collector_paused():
            plan = make_plan(request)
            if plan.is_idle:
                summary = finish(plan, [])
                del plan  # Or the collector would go through all of it as soon as it resumes.
                return summary
        meter().begin("Reading", plan.work)
        return finish(plan, _read_batches(plan, request.workers))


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
            discard_unlisted(plan.base, parts_of(done))
            raise
