"""Reading batches ahead of the trainer, in one thread."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

from rollstore.loaders.delivery.stream import Order, Stream

Ready = TypeVar("Ready")

_THREAD_NAME = "rollstore-prefetch"


class Prefetcher(Generic[Ready]):
    """Addresses are drawn in the trainer's thread, so the thread's timing never changes a batch."""

    def __init__(self, stream: Stream, prepare: Callable[[Order], Ready], depth: int) -> None:
        """`prepare` must not refer to the loader, or a waiting job would keep it alive."""
        self._stream, self._prepare, self.depth = stream, prepare, depth
        self._jobs: deque[Future[Ready]] = deque()
        self._pool: ThreadPoolExecutor | None = None
        self._pid = os.getpid()

    def take(self) -> Ready:
        """The next batch. If that fails, the stream stays where it is."""
        if not self.depth:
            order = self._stream.upcoming(0)
            assert order is not None
            ready = self._prepare(order)
            self._stream.advance()
            return ready
        try:
            self._fill(1)
            ready = self._jobs[0].result()
            self._stream.advance()
        except BaseException:
            self.drain()
            raise
        self._jobs.popleft()
        self._fill(self.depth)
        return ready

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
        while len(self._jobs) < count and (order := self._stream.upcoming(len(self._jobs))):
            self._jobs.append(self._pool.submit(self._prepare, order))

    def _notice_fork(self) -> None:
        """A forked child has its parent's jobs, and no thread to finish them."""
        if self._pid != os.getpid():
            self._pid, self._pool, self._jobs = os.getpid(), None, deque()


def _shut_down(pool: ThreadPoolExecutor, pid: int) -> None:
    if pid == os.getpid():
        # The collector can run in any thread, and a thread cannot wait for its own end.
        in_pool = threading.current_thread().name.startswith(_THREAD_NAME)
        pool.shutdown(wait=not in_pool, cancel_futures=True)
