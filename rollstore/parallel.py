"""Sharing out work that releases the interpreter's lock, such as compression."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 4
_BYTES_PER_THREAD = 2 << 20  # Less is not worth starting a thread for.


def in_shares(
    work: Callable[[Sequence[Item]], Result], items: Sequence[Item], size: int
) -> list[Result]:
    """`work` on consecutive shares of the items, which come to `size` bytes in all."""
    count = min(size // _BYTES_PER_THREAD, len(items), _MOST_THREADS, os.cpu_count() or 1)
    if count < 2:
        return [work(items)]
    first, *others = (
        items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)
    )
    with ThreadPoolExecutor(count - 1) as pool:
        futures = [pool.submit(work, share) for share in others]
        return [work(first), *(future.result() for future in futures)]
