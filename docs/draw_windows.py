"""Draw docs/windows.png from the windows that rollstore really serves."""

import os
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import rollstore
from rollstore.loaders import Epoch, SegmentLoader

STEPS, LENGTH = 5, 3
CASES = [
    {"pad": "none"},
    {"pad": "after"},
    {"pad": "before"},
    {"pad": (1, 2), "fill": "edge"},
]
BLUE, GREY = "#2a6f97", "#e4e7eb"


def draw_step(axes, x, y, value, real):
    axes.add_patch(Rectangle((x - 0.46, y - 0.42), 0.92, 0.84, color=BLUE if real else GREY))
    colour = "white" if real else "#52606d"
    axes.text(x, y, "0ABCDEFG"[value], ha="center", va="center_baseline", color=colour)


def draw_case(axes, store, case):
    [batch] = SegmentLoader(store, LENGTH, 100, sampler=Epoch(shuffle=False), **case)
    for step in range(STEPS):
        draw_step(axes, step, -1.5, step + 1, real=True)
    for row, step in np.ndindex(batch.mask.shape):
        value, real = int(batch["action"][row, step]), bool(batch.mask[row, step])
        draw_step(axes, int(batch.start[row]) + step, row, value, real)
    labels = ["episode", *(f"start {start}" for start in batch.start.tolist())]
    axes.set_yticks([-1.5, *range(len(batch.start))], labels, fontsize=9)
    title = ", ".join(f"{key}={value!r}" for key, value in case.items()).replace("'", '"')
    axes.set_title(title, family="monospace", fontsize=10)
    axes.set(xlim=(-2.6, STEPS + 1.6), ylim=(5.6, -2.1), xticks=[], frame_on=False)
    axes.tick_params(length=0)


def main(scratch):
    os.environ["ROLLSTORE_CACHE"] = f"{scratch}/cache"
    with rollstore.writer(f"{scratch}/store") as writer:
        writer.add({"action": np.arange(1, STEPS + 1)})
    figure = Figure(figsize=(11, 2.6), layout="constrained")
    for axes, case in zip(figure.subplots(1, len(CASES)), CASES, strict=True):
        draw_case(axes, rollstore.open(f"{scratch}/store"), case)
    figure.savefig(Path(__file__).with_name("windows.png"), dpi=110)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
