"""Turning frames into pixels, at their own size or at another. Every path gives the same bits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any

import numpy as np

from rollstore.cameras.frames import MOST_PIXELS, Clip, Frame, FrameError
from rollstore.cameras.packets import Packets
from rollstore.cameras.pictures import JPEG, PNG, decode_jpeg
from rollstore.episode import Camera, Field, Ints, Size, Values, groups_of
from rollstore.errors import StoreError
from rollstore.parallel import in_shares

_BLOCK_BYTES = 64 << 20  # Of pixels. It is large, so that each thread gets several clips.
_DECODERS = {"av1": "libdav1d"}  # FFmpeg's own decoder of that name needs a GPU.
# FFmpeg's name for pixels of each dtype and number of channels.
_FORMATS = {
    ("uint8", 1): "gray", ("uint8", 3): "rgb24", ("uint8", 4): "rgba",
    ("uint16", 1): "gray16le", ("uint16", 3): "rgb48le", ("float32", 1): "grayf32le",
}  # fmt: skip


def can_resize(field: Field) -> bool:
    return len(field.shape) == 3 and (field.dtype, field.shape[2]) in _FORMATS


def pixels(values: Values, size: Size | None = None) -> Values:
    """Frames decoded, or raw images resized, on several threads. Other values pass as they are."""
    field = Field.of(values)
    if not isinstance(field, Camera) and field.at(size) == field:
        return values
    out = np.empty((len(values), *field.at(size).shape), field.dtype)

    def fill(share: Sequence[list[int]]) -> None:
        rows = [row for rows in share for row in rows]
        for row, picture in zip(rows, _each_picture(values, rows, size), strict=True):
            out[row] = picture

    in_shares(fill, _by_clip(values), len(values) * field.row_bytes)
    return out


def pixel_blocks(values: Values, size: Size | None = None) -> Iterator[Values]:
    """The same, in blocks of bounded size. No clip is decoded twice, however long it is."""
    if not values.dtype.hasobject or not isinstance(field := Field.of(values), Camera):
        yield pixels(values, size)
        return
    most = max(_BLOCK_BYTES // field.at(size).row_bytes, 1)
    lengths = np.array([len(list(run)) for _, run in groupby(frame.clip for frame in values)])
    edges = np.append(0, np.cumsum(lengths))
    for clips in groups_of(lengths, most):
        group = values[edges[clips.start] : edges[clips.stop]]
        if len(group) <= 2 * most:
            yield pixels(group, size)
            continue
        pictures = _each_picture(group, range(len(group)), size)
        while block := list(islice(pictures, most)):
            yield np.stack(block)


def failures(frames: Values) -> dict[int, str]:
    """Decode frames only to see whether they do. For each clip that fails: a row, and why."""

    def check(share: Sequence[list[int]]) -> dict[int, str]:
        found: dict[int, str] = {}
        decoder = _Decoder()
        for rows in share:
            done = 0
            try:
                for _ in decoder.decode(frames[rows[0]].clip, [frames[i].packet for i in rows]):
                    done += 1
            except FrameError as error:
                found |= dict.fromkeys(rows[done:], str(error))
        return found

    shares = in_shares(check, _by_clip(frames), len(frames) * Field.of(frames).row_bytes)
    return {row: why for share in shares for row, why in share.items()}


def padded_packet(data: bytes) -> Any:
    """A copy in FFmpeg's own memory. Decoders read past a packet's end, and need zeros there."""
    import av

    packet = av.Packet(len(data))  # Given the bytes themselves, PyAV would use them in place.
    packet.update(data)
    return packet


def _by_clip(values: Values) -> list[list[int]]:
    """The rows, with those together that one pass through a clip gives."""
    groups: dict[object, list[int]] = {}
    for row, value in enumerate(values):
        groups.setdefault(value.clip if isinstance(value, Frame) else row, []).append(row)
    return list(groups.values())


def _each_picture(values: Values, rows: Sequence[int], size: Size | None) -> Iterator[Values]:
    decoder, field = _Decoder(), Field.of(values)
    if not isinstance(field, Camera):
        yield from (decoder.convert(values[row], field.at(size)) for row in rows)
        return
    try:
        for clip, run in groupby((values[row] for row in rows), lambda frame: frame.clip):
            for picture in decoder.decode(clip, [frame.packet for frame in run]):
                converted = decoder.convert(picture, field.at(size))
                yield converted[..., ::-1] if clip.camera.bgr else converted
    except FrameError as error:
        raise StoreError(
            f"A stored frame gives {error}. It did decode when it was ingested, so check the "
            "store with `rollstore verify`, and the installation of PyAV."
        ) from None


def _nearest(old: int, new: int) -> Ints:
    """For each pixel along a side of the new length, the old pixel under its centre."""
    return (2 * np.arange(new) + 1) * old // (2 * new)


class _Decoder:
    """Decodes on one thread. Its scaler is kept, as that is slow to set up."""

    def __init__(self) -> None:
        self._scaler: Any = None

    def decode(self, clip: Clip, wanted: list[int]) -> Iterator[Any]:
        """The picture of each wanted packet, in that order. Decoding stops after the last."""
        data = clip.load()
        left, ready = Counter(wanted), {}
        pictures = self._pictures(data, clip.camera)
        for packet in wanted:
            while packet not in ready:
                if (found := next(pictures, None)) is None:
                    raise FrameError("a packet that gives no frame")
                if left[found[0]]:
                    ready[found[0]] = found[1]
            left[packet] -= 1
            yield ready[packet] if left[packet] else ready.pop(packet)

    def convert(self, picture: Any, field: Field) -> Values:
        """An array or a frame of PyAV's, as pixels of this type."""
        import av

        height, width, channels = field.shape
        name = _FORMATS[field.dtype, channels]
        if isinstance(picture, np.ndarray) and picture.shape == field.shape:
            return picture
        # A blend of two depths, or of two labels, would be a value that nothing has. Nor may FFmpeg
        # pick them, as it clips floats to [0, 1] and stretches 10 or 12 bits to 16.
        if channels == 1:
            if not isinstance(picture, np.ndarray):
                is_shallow = picture.format.components[0].bits < 16
                picture = picture.to_ndarray(format=None if is_shallow else name)[..., None]
            rows, columns = map(_nearest, picture.shape[:2], (height, width))
            return np.asarray(picture.take(rows, 0).take(columns, 1))
        if isinstance(picture, np.ndarray):
            picture = av.VideoFrame.from_ndarray(picture, name)
        self._scaler = self._scaler or av.video.reformatter.VideoReformatter()
        scaled = self._scaler.reformat(
            picture, width, height, name, interpolation="BILINEAR", threads=1
        )
        return np.asarray(scaled.to_ndarray())

    def _pictures(self, data: bytes, camera: Camera) -> Iterator[tuple[int, Any]]:
        """Each picture of a clip as it comes out, with the number of its packet."""
        height, width, _ = camera.shape
        try:
            if data.startswith(JPEG):
                yield 0, decode_jpeg(data)
                return
            if data.startswith(PNG):
                clip = Packets("png", width, height, setup="", open=False, packets=[data])
            else:
                clip = Packets.parse(data)
            for frame in self._video_frames(clip):
                if (frame.height, frame.width) != (height, width):
                    raise FrameError(f"a frame of {frame.width} x {frame.height} pixels")
                if not frame.is_corrupt:
                    yield frame.pts, frame
        except FrameError:
            raise
        except ValueError as error:
            raise FrameError(f"bytes that do not decode ({error})") from None

    def _video_frames(self, clip: Packets) -> Iterator[Any]:
        import av

        try:
            # A new one for each clip. Even a flushed one remembers settings from earlier packets.
            context: Any = av.CodecContext.create(_DECODERS.get(clip.codec, clip.codec), "r")
            context.width, context.height = clip.width, clip.height
            context.extradata, context.thread_count = bytes.fromhex(clip.setup) or None, 1
            checks = "crccheck" if clip.open else "crccheck+explode"  # Or it hides damage.
            context.options = {"err_detect": checks, "max_pixels": str(MOST_PIXELS)}
            context.open()
            for number, data in enumerate(clip.packets):
                packet = padded_packet(data)
                packet.pts, packet.is_keyframe = number, number == 0
                yield from context.decode(packet)
            yield from context.decode(None)
        except av.FFmpegError as error:
            raise FrameError(f"{clip.codec} bytes that do not decode ({error.strerror})") from None
