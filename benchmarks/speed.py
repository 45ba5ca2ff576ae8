"""Time rollstore beside its peers, and print a table of the ratios. Smaller is faster."""

import argparse
import os
import tempfile
from pathlib import Path

import batch_speed
import camera_speed
import ingest_speed
import loop_speed
from timing import machine, print_rows

GROUPS = {
    group.__name__: group
    for group in (
        *(loop_speed.transitions, loop_speed.online),
        *(batch_speed.state, batch_speed.pixels, batch_speed.pusht),
        *(ingest_speed.ingestion, ingest_speed.many_episodes, ingest_speed.many_files),
        *(ingest_speed.changed_logs, ingest_speed.exports, ingest_speed.small_pieces),
        camera_speed.cameras,
    )
}


CHARTED = (
    "NumPy's take",
    "Stable-Baselines3",
    "TorchRL",
    "a per-sample Dataset",
    "Minari",
    "cpprb",
)


def measure(names, data):
    for name in names:
        with tempfile.TemporaryDirectory(dir=data) as scratch:
            os.environ["ROLLSTORE_CACHE"] = f"{scratch}/cache"
            yield from GROUPS[name](data, Path(scratch))


def draw_chart(rows, path):
    from matplotlib.figure import Figure

    rows = [row for row in reversed(rows) if row.peer in CHARTED]
    speeds = [1 / row.ratio for row in rows]
    figure = Figure(figsize=(11, 0.8 + 0.38 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [f"{row.work}, beside {row.peer}" for row in rows],
        [speed - 1 for speed in speeds],
        left=1,
        color=["#2a6f97" if speed >= 1 else "#c8553d" for speed in speeds],
    )
    axes.bar_label(bars, [f"{speed:,.{int(speed < 100)}f}x" for speed in speeds], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xscale="log",
        xlim=(min(*speeds, 1) / 3, max(speeds) * 4),
        xlabel="Times as fast as the peer",
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--data", type=Path, default=Path("build/bench"), help="needs 8 GB")
    parser.add_argument("--chart", type=Path, help="a PNG to write")
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    print(f"{machine()}\n")
    rows = print_rows(measure(args.only, args.data))
    if args.chart:
        draw_chart(rows, args.chart)


if __name__ == "__main__":
    main()
