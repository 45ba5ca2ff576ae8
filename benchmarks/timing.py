"""Timing contenders in turns, so that a slow spell of the machine falls on all of them."""

import os
import platform
import statistics
import time
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

_ROUND_SECONDS = 0.1


class Row(NamedTuple):
    """A figure for each round: a time in microseconds, or else megabytes of memory."""

    work: str
    ours: list
    peer: str
    theirs: list
    target: float | None = None  # The most that the ratio may be.
    is_memory: bool = False

    @property
    def ratio(self):
        return statistics.median(np.divide(self.ours, self.theirs))


def compare(work, ours, peer, theirs, target=None, rounds=21, calls=None):
    times = microseconds({"ours": ours, "theirs": theirs}, rounds, calls)
    return Row(work, times["ours"], peer, times["theirs"], target)


@contextmanager
def best_threads(peer):
    """Give torch one thread or all, whichever suits a peer. Several can stall on a busy machine."""
    usual, times = torch.get_num_threads(), {}
    for threads in (1, usual):
        torch.set_num_threads(threads)
        times[threads] = statistics.median(microseconds({"": peer}, 5)[""])
    torch.set_num_threads(min(times, key=times.get))
    try:
        yield peer
    finally:
        torch.set_num_threads(usual)


def microseconds(contenders, rounds, calls=None, settle=lambda: None, warm_up=True):
    """For each contender, the mean time of a call in each round.

    Unless `calls` is given, a turn lasts a tenth of a second. `settle` awaits queued work.
    """
    times = {name: [] for name in contenders}
    for _ in range(rounds + warm_up):
        for name, call in contenders.items():
            start, made = time.perf_counter(), 0
            while made < calls if calls else time.perf_counter() - start < _ROUND_SECONDS:
                call()
                made += 1
            settle()
            times[name].append((time.perf_counter() - start) / made * 1e6)
    return {name: samples[warm_up:] for name, samples in times.items()}


def print_rows(rows):
    """As a Markdown table, each row as soon as it is measured."""
    print("| Work | Time | Beside | Its time | Ratio | Target |\n|---|---|---|---|---|---|")
    printed = []
    for row in rows:
        target = (
            f"{row.target:.3g}{', **missed**' * bool(row.ratio > row.target)}" if row.target else ""
        )
        ours, theirs = map(_shown_memory if row.is_memory else _shown, (row.ours, row.theirs))
        cells = row.work, ours, row.peer, theirs, f"{row.ratio:.3g}", target
        print(f"| {' | '.join(cells)} |", flush=True)
        printed.append(row)
    return printed


def machine():
    return (
        f"{platform.machine()}, {os.cpu_count()} cores, {torch.get_num_threads()} torch threads; "
        f"Python {platform.python_version()}, torch {torch.__version__}, NumPy {np.__version__}"
    )


def _shown_memory(megabytes):
    return f"{statistics.median(megabytes):,.0f} MB"


def _shown(times):
    median = statistics.median(times)
    unit, scale = ("µs", 1) if median < 1e3 else ("ms", 1e3) if median < 1e6 else ("s", 1e6)
    return f"{median / scale:.3g} {unit}"
