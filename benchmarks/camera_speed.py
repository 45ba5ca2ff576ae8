"""A LeRobot set's camera, beside decoding its videos with PyAV."""

import os
import shutil
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from timing import compare

import rollstore
from rollstore.loaders import SegmentLoader

SOURCE = Path(__file__).parents[2] / "shared/more-logs/lerobot2-g1-av1"
CAMERA = "observation.images.cam_high"
WINDOWS, FRAMES, SIDE = 64, 2, 224


def videos():
    return sorted(SOURCE.glob("videos/**/*.mp4"))


def resized(scaler, frame):
    return scaler.reformat(frame, SIDE, SIDE, "rgb24").to_ndarray()


def seeking(stack):
    """A function that seeks to random windows in files that stay open, and decodes them."""
    files = [stack.enter_context(av.open(path)) for path in videos()]
    stamps = [sorted(each.pts for each in file.demux(video=0) if each.size) for file in files]
    rng, scaler = np.random.default_rng(0), VideoReformatter()

    def batch():
        out = np.empty((WINDOWS, FRAMES, SIDE, SIDE, 3), np.uint8)
        for window, number in zip(out, rng.integers(len(files), size=WINDOWS), strict=True):
            file, first = files[number], rng.choice(stamps[number][: 1 - FRAMES])
            file.seek(int(first), stream=file.streams.video[0])
            frames = (frame for frame in file.decode(video=0) if frame.pts >= first)
            for i in range(FRAMES):
                window[i] = resized(scaler, next(frames))
        return out

    return batch


def decode_all(resize):
    """One pass through each video. Only filling a cache needs the pixels, so only its peer does."""
    scaler = VideoReformatter()
    for path in videos():
        with av.open(path) as file:
            file.streams.video[0].thread_type = "AUTO"
            for frame in file.decode(video=0):
                if resize:
                    resized(scaler, frame)


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def cameras(data, scratch):
    if not SOURCE.is_dir():
        print(f"The camera rows need {SOURCE}.")
        return
    paths = (scratch / f"store{number}" for number in count())
    rollstore.ingest(SOURCE, path := next(paths))
    store, cache = rollstore.open(path), Path(os.environ["ROLLSTORE_CACHE"])

    def loader(placement):
        options = {"resize": {CAMERA: (SIDE, SIDE)}, "placement": placement, "prefetch": 0}
        return SegmentLoader(store, FRAMES, WINDOWS, fields=[CAMERA], **options)

    def fill(placement):
        shutil.rmtree(cache, ignore_errors=True)
        return loader(placement)

    sizes, once = {}, {"rounds": 7, "calls": 1}
    with ExitStack() as stack:
        peer = seeking(stack)
        for placement, target in {"mmap": 1 / 100, "jpeg": 1 / 8, "compressed": 1}.items():
            ours = fill(placement).__next__
            sizes[placement] = size(cache)
            yield compare(f"Camera, {placement}", ours, "seeking with PyAV", peer, target, rounds=9)
    yield compare(
        "Ingesting a camera",
        lambda: rollstore.ingest(SOURCE, next(paths)),
        "decoding it once",
        lambda: decode_all(resize=False),
        1.5,
        **once,
    )
    for placement in ("mmap", "jpeg"):
        yield compare(
            f"Filling its {placement} cache",
            lambda placement=placement: fill(placement),
            "decoding and resizing it once",
            lambda: decode_all(resize=True),
            1.5,
            **once,
        )
    print(
        f"\nThe store is {size(path) / size(SOURCE):.3f} times the size of its source, and the "
        f"jpeg cache {sizes['mmap'] / sizes['jpeg']:.1f} times smaller than the mmap one."
    )
