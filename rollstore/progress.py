"""Showing progress on standard error: a bar on a terminal, and an occasional line elsewhere."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LINE_SECONDS = 10  # Between lines of progress, where there is no terminal.


class AbandonedError(Exception):
    """Raised in a worker thread whose run has ended, so that Ctrl-C need not wait for it."""


class Meter:
    """Counts the work of one stage at a time, and shows nothing. Any thread may advance it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stage, self._total, self._done = "", 0.0, 0.0
        self._abandoned = False

    def begin(self, stage: str, total: float = 0) -> None:
        with self._lock:
            self._stage, self._total, self._done = stage, total, 0.0
            self._show()

    def advance(self, amount: float) -> None:
        if self._abandoned:
            raise AbandonedError
        with self._lock:
            self._done += amount
            self._show()

    def close(self) -> None:
        self._abandoned = True

    def _show(self) -> None:
        pass


class _Lines(Meter):
    def __init__(self) -> None:
        super().__init__()
        self._shown = time.monotonic()

    def begin(self, stage: str, total: float = 0) -> None:
        self._shown = time.monotonic()
        super().begin(stage, total)

    def _show(self) -> None:
        if time.monotonic() - self._shown >= _LINE_SECONDS and self._total:
            self._shown = time.monotonic()
            print(f"{self._stage}: {self._done / self._total:.0%}", file=sys.stderr, flush=True)


class _Bar(Meter):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        super().__init__()
        self._bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._bar.start()

    def begin(self, stage: str, total: float = 0) -> None:
        for task in self._bar.task_ids:
            self._bar.remove_task(task)
        self._bar.add_task(stage, total=total or None)
        super().begin(stage, total)

    def close(self) -> None:
        super().close()
        self._bar.stop()

    def _show(self) -> None:
        for task in self._bar.task_ids:
            self._bar.update(task, completed=self._done)


_current: ContextVar[Meter] = ContextVar("meter")


def meter() -> Meter:
    """The meter of the enclosing `metering` block, or one that shows nothing."""
    return _current.get(None) or Meter()


@contextmanager
def metering(*, lines: bool) -> Iterator[Meter]:
    """Show what `meter()` counts within this block. Off a terminal, only if `lines` is set."""
    if (outer := _current.get(None)) is not None:
        yield outer
        return
    terminal = sys.stderr is not None and sys.stderr.isatty()
    shown: Meter
    if terminal:
        shown = _Bar()
    elif lines:
        shown = _Lines()
    else:
        shown = Meter()
    token = _current.set(shown)
    try:
        yield shown
    finally:
        _current.reset(token)
        shown.close()
