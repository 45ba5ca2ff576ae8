"""Pictures, videos and datasets whose every frame shows its own number, even after lossy coding."""

import io
import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

HEIGHT, WIDTH, BITS = 48, 96, 12
FPS = 10
_NOISE = np.random.default_rng(0).integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8)
CAMERA = "observation.images.top"
# Encoders with their file formats and options. Most have B-frames and distant key frames.
CODECS = {
    "h264": ("libx264", "mp4", {"x264-params": "keyint=25:bframes=3:b-adapt=0:scenecut=0"}),
    "h264, open groups": (
        "libx264",
        "mp4",
        {"x264-params": "keyint=10:bframes=3:b-adapt=0:scenecut=0:open-gop=1"},
    ),
    "h264, one key frame": ("libx264", "matroska", {"x264-params": "keyint=9999:scenecut=0"}),
    "hevc": ("libx265", "mp4", {"x265-params": "keyint=10:b-adapt=0:scenecut=0:log-level=0"}),
    # At faster presets, the encoder in PyAV 17 puts the wrong stripes in some frames this small.
    "av1": ("libsvtav1", "mp4", {"g": "20", "preset": "8"}),
    "vp9": ("libvpx-vp9", "webm", {"g": "30", "deadline": "realtime"}),
    "mpeg4": ("mpeg4", "mp4", {"g": "10", "bf": "2", "qmax": "4"}),
    "mpeg4, as from OpenCV": ("mpeg4", "mp4", {"g": "12", "qmax": "4"}),
    "mjpeg": ("mjpeg", "avi", {}),
}


def picture(number):
    """A red band, and under it the number in binary, as stripes of black and white."""
    stripes = np.repeat(255 * (number >> np.arange(BITS) & 1), WIDTH // BITS)
    image = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    image[:], image[: HEIGHT // 3] = stripes[:, None], (220, 30, 30)
    return image


def numbers(images):
    """The number that each image shows, at any size. Its band must still be red."""
    images = np.asarray(images)
    height, width = images.shape[-3:-1]
    band = images[..., height // 8, width // 2, :].astype(int)
    assert (band[..., 0] > band[..., 2] + 100).all()
    middles = (2 * np.arange(BITS) + 1) * width // (2 * BITS)
    return ((images[..., 3 * height // 4, middles, 1] > 127) << np.arange(BITS)).sum(-1).tolist()


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    Image.fromarray(image).save(file, kind, **options)
    return file.getvalue()


def jpegs(shown, kind="JPEG"):
    return [encoded(picture(number), kind) for number in shown]


def video(shown, codec="h264", rate=FPS, noise=False):
    """The bytes of a video of these numbers, or of drifting noise, whose frames need each other."""
    name, kind, options = CODECS[codec]
    file = io.BytesIO()
    with av.open(file, "w", kind) as container:
        stream = container.add_stream(name, rate, options=options)
        stream.height, stream.width = HEIGHT, WIDTH
        stream.pix_fmt = "yuvj420p" if name == "mjpeg" else "yuv420p"
        for number in shown:
            image = np.roll(_NOISE, number, axis=1) if noise else picture(number)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    return file.getvalue()


def remuxed(data, first=0, delay=0):
    """A video as Matroska, from this packet on, and shown later by so many frames."""
    with av.open(io.BytesIO(data)) as source, av.open(file := io.BytesIO(), "w", "matroska") as out:
        stream = source.streams.video[0]
        copy, ticks = out.add_stream_from_template(stream), int(delay / (FPS * stream.time_base))
        for packet in [packet for packet in source.demux(stream) if packet.size][first:]:
            packet.pts, packet.dts, packet.stream = packet.pts + ticks, packet.dts + ticks, copy
            out.mux(packet)
    return file.getvalue()


def shown_in(episode, length):
    """The numbers that the frames of an episode show. Its actions are the same numbers."""
    return list(range(100 * episode, 100 * episode + length))


def actions(shown):
    return np.float32(shown)[:, None] * np.float32([1, -1])


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def put_table(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def lerobot_rows(episode, length):
    shown = shown_in(episode, length)
    return {
        "observation.state": (actions(shown) + 0.5).tolist(),
        "action": actions(shown).tolist(),
        "timestamp": np.float32(np.arange(length) / FPS).tolist(),
        "episode_index": [episode] * length,
    }


def lerobot_2(folder, lengths, codec="h264"):
    """`lengths` goes from each episode's number to its steps."""
    put(folder / "meta/info.json", json.dumps({"features": {CAMERA: {"dtype": "video"}}}).encode())
    for episode, length in lengths.items():
        put_table(
            folder / f"data/chunk-000/episode_{episode:06}.parquet", lerobot_rows(episode, length)
        )
        put(lerobot_video(folder, episode), video(shown_in(episode, length), codec))


def lerobot_video(folder, episode):
    return folder / f"videos/chunk-000/{CAMERA}/episode_{episode:06}.mp4"


def lerobot_3(folder, lengths, codec="h264"):
    """All the episodes lie in one table and in one video."""
    put(folder / "meta/info.json", json.dumps({"features": {CAMERA: {"dtype": "video"}}}).encode())
    each = [lerobot_rows(*pair) for pair in lengths.items()]
    rows = {key: [value for own in each for value in own[key]] for key in each[0]}
    put_table(folder / "data/chunk-000/file-000.parquet", rows)
    shown = [number for pair in lengths.items() for number in shown_in(*pair)]
    put(folder / f"videos/{CAMERA}/chunk-000/file-000.mp4", video(shown, codec))
    edges = np.cumsum([0, *lengths.values()]) / FPS
    places = {"from_timestamp": edges[:-1], "to_timestamp": edges[1:]}
    places |= dict.fromkeys(["chunk_index", "file_index"], [0] * len(lengths))
    listed = {"episode_index": list(lengths), "length": list(lengths.values())}
    listed |= {f"videos/{CAMERA}/{key}": values for key, values in places.items()}
    put_table(folder / "meta/episodes/chunk-000/file-000.parquet", listed)


def assert_aligned(store, lengths, camera=CAMERA):
    """The store has episodes of these lengths, and each frame shows the number of its action."""
    assert store.episodes["length"].to_pylist() == list(lengths)
    for episode in map(store.read, store.episodes["id"].to_pylist()):
        assert numbers(episode[camera]) == episode["action"][:, 0].tolist()
