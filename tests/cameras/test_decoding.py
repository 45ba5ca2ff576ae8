"""A frame's pixels are the source's, whatever was decoded before it and at whatever size."""

import io

import av
import numpy as np

from rollstore.cameras.decoding import pixels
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
