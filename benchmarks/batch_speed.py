"""How fast batches come. Every call draws afresh, and nothing is prefetched."""

import itertools
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import peers
import simulated
from timing import Row, best_threads, compare, microseconds

import rollstore
from rollstore.loaders import Normalizer, Prioritized, SegmentLoader

PUSHT = Path(__file__).parents[2] / "shared/logs/dp-pusht"


def ingested(log, folder):
    folder.mkdir()
    np.savez(folder / "log.npz", **log)
    rollstore.ingest(folder / "log.npz", folder / "store")
    (folder / "log.npz").unlink()
    return rollstore.open(folder / "store")


def drawer(store, segments=256, length=32, placement="mmap", **options):
    return SegmentLoader(
        store, length, segments, placement=placement, prefetch=0, **options
    ).__next__


def in_many_parts(store, folder):
    with rollstore.writer(folder, flush_steps=store.num_steps // 500) as writer:
        for episode in store.episodes["id"].to_pylist():
            writer.add(store.read(episode))
    return rollstore.open(folder)


@contextmanager
def busy_core():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def state(data, scratch):
    log = simulated.arrays(simulated.halfcheetah(data, 1_000_000))
    store = ingested(log, scratch / "state")
    plain = drawer(store)
    with best_threads(peers.torchrl_slices(log, 256, 32)) as peer:
        yield compare("State, mmap", plain, "TorchRL", peer, 1 / 8)
    normalizer = Normalizer(store, ["observation", "action"])
    yield compare("Through a Normalizer", lambda: normalizer(plain()), "the plain batch", plain, 2)
    variants = {
        "Padding with masks": drawer(store, pad="both"),
        "A selection of half": drawer(store.select(fraction=0.5)),
        "A store of 500 parts": drawer(in_many_parts(store, scratch / "parts")),
    }
    for name, draw in variants.items():
        yield compare(name, draw, "the plain batch", plain, 1.3)
    tenfold = drawer(ingested(simulated.repeated(log, 10), scratch / "tenfold"))
    for _ in range(3000):  # A sustained run has touched every page.
        tenfold()
    yield compare("A batch from 10 times the data", tenfold, "the plain batch", plain, 1.5)

    quiet, busy = [], []
    for _ in range(7):
        quiet += microseconds({"": plain}, 1)[""]
        with busy_core():
            busy += microseconds({"": plain}, 1)[""]
    yield Row("With the other core busy", busy, "the quiet time", quiet, 2)

    priorities = itertools.cycle(np.random.default_rng(0).random((64, 256)) + 0.01).__next__
    loader = SegmentLoader(store, 1, 256, sampler=Prioritized())

    def cycle():
        batch = next(loader)
        loader.update_priorities(batch.episode, batch.start, priorities())

    yield compare(
        "Prioritised sample and update",
        cycle,
        "cpprb",
        peers.cpprb_cycle(log, 256, priorities),
        1 / 1.5,
    )
    yield compare(
        "State, mmap", plain, "a per-sample Dataset", peers.per_sample_dataset(log, 256, 32)
    )
    yield compare(
        "State, mmap",
        plain,
        "Minari",
        peers.minari_slices(log, 256, 32, scratch / "minari"),
        rounds=3,
    )
    yield compare("State, mmap", plain, "one copy", peers.contiguous_copy(plain()))
    yield compare(
        "State, compressed",
        drawer(store, placement="compressed"),
        "the plain batch",
        plain,
        rounds=3,
    )
    yield cold(scratch / "state/store", plain)


def cold(path, warm):
    """The first 20 batches after the cache's files were dropped from the page cache."""
    times = []
    for number in range(3):
        os.environ["ROLLSTORE_CACHE"], usual = (
            str(path.parent / "cold"),
            os.environ["ROLLSTORE_CACHE"],
        )
        drawer(rollstore.open(path))
        for file in path.parent.glob("cold/*/*.bin"):
            with file.open("rb") as opened:
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        draw = drawer(rollstore.open(path), seed=number)
        os.environ["ROLLSTORE_CACHE"] = usual
        times += microseconds({"": draw}, 1, calls=20, warm_up=False)[""]
        del draw
    return Row(
        "The first 20 batches, page cache cold",
        times,
        "the plain batch",
        microseconds({"": warm}, 3)[""],
    )


def pixels(data, scratch):
    log = simulated.arrays(simulated.atari(data, 54_000))
    for name, frames, targets in (
        ("Pixels", log, (1.5, 5)),
        ("Noisy pixels", simulated.with_sensor_noise(log), (None, None)),
    ):
        store = ingested(frames, folder := scratch / name)
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        ratio = sum(values.nbytes for values in frames.values()) / size
        mapped, packed = (drawer(store, 16, 64, where) for where in ("mmap", "compressed"))
        copy = peers.contiguous_copy(mapped())
        if frames is log:
            yield compare(f"{name}, mmap", mapped, "one copy", copy, targets[0])
            with best_threads(peers.torchrl_slices(log, 16, 64)) as peer:
                yield compare(f"{name}, mmap", mapped, "TorchRL", peer)
        yield compare(f"{name}, compressed {ratio:.3g} times", packed, "one copy", copy, targets[1])


def pusht(data, scratch):
    """Diffusion Policy's window, on one of its own logs."""
    if PUSHT.exists():
        rollstore.ingest(PUSHT, scratch / "pusht")
        store = rollstore.open(scratch / "pusht")
        draw = drawer(store, 64, 16, pad=(1, 7), fill="edge")
        episodes = [store.read(each) for each in store.episodes["id"].to_pylist()]
        log = {name: np.concatenate([each[name] for each in episodes]) for name in draw()}
        log["terminals"] = log.pop("terminated")
        log["timeouts"] = np.concatenate(
            [np.arange(n) == n - 1 for n in store.episodes["length"].to_pylist()]
        )
        del log["truncated"]
        yield compare(
            "dp-pusht, 64 x 16, padded",
            draw,
            "a per-sample Dataset",
            peers.per_sample_dataset(log, 64, 16),
        )
