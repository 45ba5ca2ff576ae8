"""Timing contenders in turns, so that a slow spell of the machine falls on all of them."""

import os
import platform
import statistics
import time

import numpy as np
import torch


def microseconds(contenders, rounds, calls, settle=lambda: None):
    """For each contender, the mean time of a call in each round. `settle` awaits queued work."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, call in contenders.items():
            start = time.perf_counter()
            for _ in range(calls):
                call()
            settle()
            times[name].append((time.perf_counter() - start) / calls * 1e6)
    return {name: samples[1:] for name, samples in times.items()}  # The first round warms up.


def print_table(times, peer):
    print(f"{'':52}{'us a call':>12}{'range':>18}{'speed-up':>10}")
    for name, samples in times.items():
        median, spread = statistics.median(samples), f"{min(samples):,.0f}-{max(samples):,.0f}"
        print(
            f"{name:52}{median:12,.0f}{spread:>18}{statistics.median(times[peer]) / median:9.2f}x"
        )


def machine():
    return (
        f"{platform.machine()}, {os.cpu_count()} cores, {torch.get_num_threads()} torch threads; "
        f"Python {platform.python_version()}, torch {torch.__version__}, NumPy {np.__version__}"
    )
