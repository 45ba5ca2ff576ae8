"""Writing an HDF5 file so that a full disk or Ctrl-C is an ordinary exception.

After a failed write, HDF5 cannot close its objects, and crashes the process. And h5py loses a
`KeyboardInterrupt` that arrives while it frees one. So HDF5 is told of no failure, and runs in a
thread of its own, which gets no signals.
"""

import io
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from typing import Any

import h5py


class _Sink(io.FileIO):
    """A file that records a failed write in `failure`, and tells HDF5 that it succeeded."""

    failure: BaseException | None = None

    def write(self, data: Any) -> int:
        whole = rest = memoryview(data)
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0


def write_hdf5(path: Path, fill: Callable[[Any], Iterable[None]]) -> None:
    """Create an HDF5 file with `fill`, which gets its id and yields wherever it can be stopped."""

    def run() -> None:
        try:
            # The format of HDF5 1.8 has smaller groups, and allows attributes of over 64 KiB.
            with sink, h5py.File(sink, "w", libver=("v108", "v110")) as file:
                for _ in fill(file.id):
                    if sink.failure:
                        break
        finally:
            if sink.failure:
                raise sink.failure

    sink = _Sink(path, "w+")
    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(copy_context().run, run).result()
        except BaseException as error:
            sink.failure = error
            raise
