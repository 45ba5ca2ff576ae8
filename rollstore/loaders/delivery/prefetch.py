"""Reading batches ahead of the trainer, in one thread."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from rollstore.loaders.batch import Batch
from rollstore.loaders.delivery.stream import BatchRequest, Stream
from rollstore.loaders.delivery.transfer import Arrival

_THREAD_NAME = "rollstore-prefetch"


class Prefetcher:
    """Prepares up to `depth` of a stream's batches ahead, in a background thread.

    Addresses are drawn in the trainer's thread, so the background thread's timing never changes a
    batch.
    """

    def __init__(
        self, stream: Stream, prepare: Callable[[BatchRequest], Arrival], depth: int
    ) -> None:
        """`prepare` must not refer to the loader, or a waiting job would keep it alive."""
        self._stream, self._prepare, self.depth = stream, prepare, depth
        self._jobs: deque[Future[Arrival]] = deque()
        self._pool: ThreadPoolExecutor | None = None
        self._pid = os.getpid()

    def take(self) -> Batch:
        """The next batch. If that fails, the stream stays where it is."""
        if not self.depth:
            request = self._stream.upcoming(0)
            assert request is not None
            batch = self._prepare(request)()
            self._stream.advance()
            return batch
        try:
            self._fill(1)
            batch = self._jobs[0].result()()
            self._stream.advance()
        except BaseException:
            self.drain()
            raise
        self._jobs.popleft()
        self._fill(self.depth)
        return batch

    def drain(self) -> None:
        """Forget what was read ahead. Nothing is being read once this returns."""
        self._notice_fork()
        wait([job for job in self._jobs if not job.cancel()])
        self._jobs.clear()

    def close(self) -> None:
        self.drain()
        if self._pool is not None:
            self._pool = None
            self._stop()

    def _fill(self, count: int) -> None:
        self._notice_fork()
        if self._pool is None:
            self._pool = ThreadPoolExecutor(1, _THREAD_NAME)
            self._stop = weakref.finalize(self, _shut_down, self._pool, self._pid)
        while len(self._jobs) < count and (request := self._stream.upcoming(len(self._jobs))):
            self._jobs.append(self._pool.submit(self._prepare, request))

    def _notice_fork(self) -> None:
        """In a forked child, drop the parent's jobs, since no thread is there to finish them."""
        if self._pid != os.getpid():
            self._pid, self._pool, self._jobs = os.getpid(), None, deque()


def _shut_down(pool: ThreadPoolExecutor, pid: int) -> None:
    if pid == os.getpid():
        # The collector can run in any thread, and a thread cannot wait for its own end.
        in_pool = threading.current_thread().name.startswith(_THREAD_NAME)
        pool.shutdown(wait=not in_pool, cancel_futures=True)
