"""Leases: how a running process tells `gc` what it still needs.

A lease is an empty object whose name holds its kind, version and start time. Its holder touches it
every minute, so the lease of a killed process lapses. A read-only store simply gets none.
"""

import os
import re
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple, Self

from rollstore.errors import StoreError, TransientError
from rollstore.storage.backends.base import Backend

FOLDER = "leases"
RENEW_SECONDS = 60
LAPSE_SECONDS = 600  # This leaves room for clocks that disagree by some minutes.

_NAME = re.compile(rf"{FOLDER}/(reader|writer)-([0-9]+)-([0-9]+)-[0-9a-f]{{32}}")


class HeldLease(NamedTuple):
    """A lease, as another process finds it in the store."""

    key: str
    writes: bool
    version: int
    since: float
    lapsed: bool


def held_leases(backend: Backend) -> Iterator[HeldLease]:
    for each in backend.walk(FOLDER):
        if match := _NAME.fullmatch(each.key):
            lapsed = time.time() - each.modified > LAPSE_SECONDS
            kind, version, since = match.groups()
            yield HeldLease(each.key, kind == "writer", int(version), int(since), lapsed)


class Lease:
    """A claim that protects data from `gc`, until it is released or garbage-collected.

    A reader's lease keeps its version. A writer's also keeps later versions, and every new object.
    """

    def __init__(self, backend: Backend, kind: Literal["reader", "writer"], version: int) -> None:
        key = f"{FOLDER}/{kind}-{version}-{int(time.time())}-{uuid.uuid4().hex}"
        self.release: Callable[[], object] = lambda: None
        with suppress(StoreError):
            with suppress(TransientError):  # The next renewal makes up for it.
                backend.touch(key)
            stop = threading.Event()
            renewer = threading.Thread(
                target=_renew, args=(backend, key, stop), name="rollstore-lease", daemon=True
            )
            with suppress(RuntimeError):  # Python 3.12 starts none while a writer commits at exit.
                renewer.start()
            self.release = weakref.finalize(self, _end, backend, key, stop, renewer, os.getpid())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


def _renew(backend: Backend, key: str, stop: threading.Event) -> None:
    while not stop.wait(RENEW_SECONDS):
        with suppress(StoreError):
            backend.touch(key)


def _end(
    backend: Backend, key: str, stop: threading.Event, renewer: threading.Thread, pid: int
) -> None:
    if pid == os.getpid():  # A forked child leaves it to its parent.
        stop.set()
        if renewer.is_alive() and threading.current_thread() is not renewer:
            renewer.join()
        with suppress(StoreError):
            backend.remove(key)
