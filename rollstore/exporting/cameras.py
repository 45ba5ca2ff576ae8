"""A camera's rows for an export: the files that it came in, or its pixels."""

from collections.abc import Callable, Iterator

import numpy as np

from rollstore.episode import Ints, Values

_FRAMES_AT_ONCE = 1 << 14


class FileRows:
    """The stored bytes of each row's frame, which for a JPEG or a PNG are its file."""

    def __init__(self, take_frames: Callable[[Ints], Values]) -> None:
        self._take_frames = take_frames

    def each(self, rows: Ints) -> Iterator[bytes]:
        for start in range(0, len(rows), _FRAMES_AT_ONCE):
            frames = self._take_frames(rows[start : start + _FRAMES_AT_ONCE])
            yield from (frame.clip.load() for frame in frames)

    def take(self, rows: Ints) -> Values:
        return np.fromiter(self.each(rows), object, len(rows))


class PixelStream:
    """Serves reads that follow each other from one pass through the frames.

    Seeking for each would decode a video again from its last key frame, however far back that is.
    """

    def __init__(self, blocks: Iterator[Values], seek: Callable[[int, int], Values]) -> None:
        self._blocks, self._seek = blocks, seek
        self._block: Values = np.empty(0)
        self._start = 0  # The row at which that block begins.

    def read(self, start: int, stop: int) -> Values:
        if start == stop or start < self._start:
            return self._seek(start, stop)
        pieces = []
        while start < stop:
            while start >= self._start + len(self._block):
                self._start, self._block = self._start + len(self._block), next(self._blocks)
            pieces.append(self._block[start - self._start : stop - self._start])
            start += len(pieces[-1])
        return np.concatenate(pieces)
