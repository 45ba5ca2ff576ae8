"""Measure the private memory that ingesting a large log takes, for each container. Linux only.

Each log is written, ingested by a fresh process and deleted. The figure is the peak of that
process's anonymous memory (RssAnon), sampled every 2 ms. Mapped files are the kernel's page cache,
which it can drop at any time, so they do not count.
"""

import argparse
import itertools
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from functools import partial
from pathlib import Path

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

import rollstore

FRAME, EPISODE = (64, 64, 3), 1000


def make_log(folder, rows):
    """Frames of noise with 4 levels, which deflate about 3 times. They lie in a scratch file."""
    rng = np.random.default_rng(0)
    frames = np.lib.format.open_memmap(folder / "frames.npy", "w+", np.uint8, (rows, *FRAME))
    for start in range(0, rows, EPISODE):
        frames[start : start + EPISODE] = rng.integers(0, 4, (EPISODE, *FRAME), np.uint8)
    return {
        "observations": frames,
        "actions": rng.integers(0, 18, rows),
        "rewards": rng.random(rows, np.float32),
        "dones": np.arange(1, rows + 1) % EPISODE == 0,
    }


def write_npz(path, log, method):
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
        for key, values in log.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values)


def write_hdf5(path, log):
    with h5py.File(path, "w") as file:
        for key, values in log.items():
            file.create_dataset(key, data=values, chunks=(100, *values.shape[1:]))


def write_zarr(path, log):
    group = zarr.open_group(path, mode="w")
    for key, values in log.items():
        group.create_array(key, data=values, chunks=(100, *values.shape[1:]))


def write_parquet(path, log):
    frames = pa.FixedShapeTensorArray.from_numpy_ndarray
    tables = (
        pa.table(
            {k: (frames if v.ndim > 1 else pa.array)(v[i : i + 20_000]) for k, v in log.items()}
        )
        for i in range(0, len(log["dones"]), 20_000)
    )
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def write_pickle(path, log, protocol):
    with path.open("wb") as file:
        pickle.dump({key: np.asarray(values) for key, values in log.items()}, file, protocol)


WRITERS = {
    "NPZ, stored": partial(write_npz, method=zipfile.ZIP_STORED),
    "NPZ, deflated": partial(write_npz, method=zipfile.ZIP_DEFLATED),
    "HDF5": write_hdf5,
    "Zarr": write_zarr,
    "Parquet": write_parquet,
    **{f"Pickle, protocol {n}": partial(write_pickle, protocol=n) for n in (2, 4, 5)},
}


INGEST = "import rollstore, sys; rollstore.ingest(sys.argv[1], sys.argv[2])"
UNPICKLE = "import pickle, sys; steps = pickle.load(open(sys.argv[1], 'rb'))"
FILL = """
import os, sys, rollstore, rollstore.loaders
os.environ["ROLLSTORE_CACHE"] = sys.argv[2] + " cache"
rollstore.loaders.SegmentLoader(rollstore.open(sys.argv[2]), 2, 64, placement="mmap")
"""


def peak_megabytes(log, store, script=INGEST):
    process, peak = subprocess.Popen([sys.executable, "-c", script, log, store]), 0
    while process.poll() is None:
        found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        peak = max(peak, int(found[1]) if found else 0)
        time.sleep(0.002)
    if process.returncode:
        sys.exit(f"Ingesting {log} failed")
    return peak * 1024 / 1e6


def state_peaks(folder, rounds=1):
    """By steps, the peak in each round. State has small rows, so what is kept for each shows."""
    rng, peaks = np.random.default_rng(0), {}
    for rows in (1_000_000, 10_000_000):
        np.savez(
            log := folder / "state.npz",
            observations=rng.random((rows, 17), np.float32),
            actions=rng.random((rows, 6), np.float32),
            rewards=rng.random(rows, np.float32),
            timeouts=np.arange(1, rows + 1) % EPISODE == 0,
        )
        peaks[rows] = ingestion_peaks(log, folder / "state store", rounds)
    return peaks


def ingestion_peaks(log, store, rounds):
    peaks = []
    for _ in range(rounds):
        peaks.append(peak_megabytes(log, store))
        shutil.rmtree(store)
    return peaks


def print_video_growth(folder):
    """One episode with one video of noise, which makes large packets."""
    rng = np.random.default_rng(0)
    for rows in (3_000, 30_000):
        log, store = folder / f"{rows} frames", folder / f"{rows} frames store"
        for name in ("meta", "data", "videos/observation.top"):
            (log / name).mkdir(parents=True)
        (log / "meta/info.json").write_text('{"features": {}}')
        steps = pa.table({"action": rng.random(rows), "episode_index": np.zeros(rows, int)})
        pq.write_table(steps, log / "data/episode_0.parquet")
        with av.open(video := log / "videos/observation.top/episode_0.mp4", "w") as file:
            stream = file.add_stream("libx264", 30, options={"preset": "ultrafast"})
            stream.height = stream.width = 128
            for _ in range(rows):
                frame = av.VideoFrame.from_ndarray(rng.integers(0, 256, (128, 128, 3), np.uint8))
                file.mux(stream.encode(frame))
            file.mux(stream.encode())
        ingest, fill = peak_megabytes(log, store), peak_megabytes(log, store, FILL)
        print(
            f"A video of {video.stat().st_size / 1e6:,.0f} MB takes {ingest:,.0f} MB to ingest, "
            f"and {fill:,.0f} MB to fill its cache.",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--only", default="", help="run the containers whose names have this")
    parser.add_argument("--data", type=Path, default=Path("build/bench"))
    args = parser.parse_args()

    args.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.data) as scratch:
        folder = Path(scratch)
        rows = -(-int(args.gigabytes * 1e9) // (np.prod(FRAME) * EPISODE)) * EPISODE
        log = make_log(folder, int(rows))
        size = sum(values.nbytes for values in log.values()) / 1e6
        write_pickle(folder / "tiny", {key: values[:2] for key, values in log.items()}, 5)
        base = peak_megabytes(folder / "tiny", folder / "tiny store")
        print(f"{size:,.0f} MB of arrays. A log of two steps takes {base:,.0f} MB.")
        for steps, [peak] in state_peaks(folder).items():
            print(f"{steps:,} steps of state take {peak:,.0f} MB.", flush=True)
        print_video_growth(folder)
        print(f"\n{'':22}{'peak MB':>9}{'beyond that / size':>20}")
        for name, write in WRITERS.items():
            if args.only in name:
                (place := folder / "case").mkdir()
                write(place / "log", log)
                peak = peak_megabytes(place / "log", place / "store")
                assert rollstore.open(place / "store").num_steps == rows
                print(f"{name:22}{peak:9,.0f}{(peak - base) / size:20.2f}", flush=True)
                shutil.rmtree(place)


if __name__ == "__main__":
    main()
