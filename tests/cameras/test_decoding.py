"""A frame's pixels are the source's, whatever was decoded before it and at whatever size."""

import io

import av
import numpy as np
import pytest
from PIL import Image

from rollstore.cameras.decoding import failures, pixels
from rollstore.cameras.frames import Clip, Frame, as_array
from rollstore.cameras.packets import Packets
from rollstore.cameras.video import Video
from tests.cameras import films


def frames_of(data):
    return Video(lambda: io.BytesIO(data)).frames()


def plain_pass(data):
    with av.open(io.BytesIO(data)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def test_the_memory_after_a_packet_has_no_part_in_its_frame(monkeypatch):
    parse = Packets.parse

    def before_other_bytes(data):
        clip = parse(data)
        return clip._replace(packets=[memoryview(p + b"\1" * 64)[:-64] for p in clip.packets])

    monkeypatch.setattr(Packets, "parse", before_other_bytes)
    data = films.video(range(40), "mpeg4", noise=True)
    assert np.array_equal(pixels(frames_of(data)), plain_pass(data))


@pytest.mark.parametrize("size", [(8, 8), (5, 32)])
def test_resizing_keeps_depths_in_metres(size):
    depth = np.random.default_rng(0).uniform(-1, 9, (16, 16)).astype(np.float32)
    depth[::3, ::3] = np.inf
    expected = Image.fromarray(depth).resize(size[::-1], Image.Resampling.NEAREST)
    assert np.array_equal(pixels(depth[None, ..., None], size)[0, ..., 0], expected)


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_a_grey_video_keeps_its_values(bits):
    depth = np.random.default_rng(0).integers(1 << bits, size=(16, 32), dtype=np.uint16)
    with av.open(file := io.BytesIO(), "w", "matroska") as container:
        stream = container.add_stream("ffv1", 10, height=16, width=32, pix_fmt=f"gray{bits}le")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(depth, stream.pix_fmt)))
        container.mux(stream.encode())
    frames = frames_of(file.getvalue())
    assert np.array_equal(pixels(frames)[0, ..., 0], depth)
    assert np.array_equal(pixels(frames, (8, 16))[0, ..., 0], depth[1::2, 1::2])


def test_frames_before_the_first_key_frame_are_lost():
    data = films.video(range(20), "mpeg4, as from OpenCV")
    frames = frames_of(films.remuxed(data, first=4))
    assert list(failures(frames)) == list(range(8))
    assert np.array_equal(pixels(frames[8:]), plain_pass(data)[12:])


def test_settings_in_one_clips_packets_never_reach_the_next():
    """A video that was joined from two has the second one's settings in a packet."""
    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        size = {"height": films.HEIGHT, "width": films.WIDTH}
        stream = container.add_stream("libx264", 10, {"x264-params": "qp=45:cabac=0"}, **size)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(films.picture(1), "rgb24")))
        container.mux(stream.encode())
    other = Packets.parse(frames_of(file.getvalue())[0].clip.load())
    # MP4's extradata has two units of settings, each after a count and a size of two bytes.
    setup = bytes.fromhex(other.setup)[5:]
    end = 3 + int.from_bytes(setup[1:3])
    units = setup[3:end], setup[end + 3 :][: int.from_bytes(setup[end + 1 : end + 3])]
    packet = b"".join(len(unit).to_bytes(4) + unit for unit in units) + other.packets[0]
    [own] = frames_of(films.video([2]))
    joined = Packets.parse(own.clip.load())._replace(packets=[packet])
    frames = as_array([Frame(Clip(own.camera, joined.to_bytes)), own], own.camera)
    assert films.numbers(pixels(frames)) == [1, 2]
