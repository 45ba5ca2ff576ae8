"""Running work on threads, for work that releases the interpreter's lock, such as compression."""

import _thread
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = min(os.cpu_count() or 1, 4)
_BYTES_PER_THREAD = 2 << 20  # Less is not worth starting a thread for.
_SHARES_PER_THREAD = 4  # Several each, so that a slow share does not leave other threads idle.


def aside(work: Callable[[], Result]) -> Future[Result]:
    """Start `work` in a thread of its own, or do it now if there can be none.

    An executor would wait for its thread to start, which is a tenth of a compressed batch. It also
    refuses work once Python is exiting, and that is when a writer that was left open commits.
    """
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:
        run()
    return future


def in_shares(
    work: Callable[[Sequence[Item]], Result], items: Sequence[Item], size: int
) -> list[Result]:
    """Call `work` on consecutive shares of the items, and give the results in order.

    `size` is the items' total in bytes, and decides how many threads are worth starting.
    """
    threads = min(size // _BYTES_PER_THREAD, len(items), _MOST_THREADS)
    if threads < 2:
        return [work(items)]
    count = min(threads * _SHARES_PER_THREAD, len(items))
    numbers = iter(range(count))  # All threads take from this one iterator.
    results: dict[int, Result] = {}

    def take_shares() -> None:
        try:
            for i in numbers:
                results[i] = work(items[len(items) * i // count : len(items) * (i + 1) // count])
        finally:
            list(numbers)  # Use up the rest, so that after a failure no thread begins another.

    helpers = [aside(take_shares) for _ in range(threads - 1)]
    try:
        take_shares()
    finally:
        wait(helpers)
    for helper in helpers:
        helper.result()
    return [results[i] for i in range(count)]
