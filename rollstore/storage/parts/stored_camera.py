"""A camera in a part: its clips end to end in an array of bytes, and a row for each frame."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache, partial

import numpy as np

from rollstore.cameras.frames import Clip, Frame, as_array
from rollstore.episode import Camera, Field, Ints, Values
from rollstore.errors import DamagedStoreError
from rollstore.storage.backends.base import Backend
from rollstore.storage.backends.checksums import Seal
from rollstore.storage.parts.stored_array import StoredArray
from rollstore.storage.parts.zarr_array import ZarrArray

CLIP_BYTES = Field("uint8", ())
FRAME_ROW = Field("int64", (3,))  # Where its clip starts and stops, and its packet's number.

_SPAN_BYTES = 4 << 20  # Clips that lie side by side are fetched together, up to this size.
_SPANS_KEPT = 8
_CLIPS_REMEMBERED = 4096


class StoredCamera(StoredArray):
    """Gives frames, whose bytes are fetched when they are needed. Its `layout` is of their rows."""

    def __init__(
        self,
        backend: Backend,
        layout: ZarrArray,
        seals: Mapping[str, Seal],
        camera: Camera,
        clips: StoredArray,
    ) -> None:
        super().__init__(backend, clips.part, layout, seals)
        self.field = self._camera = camera
        self._clips = clips

    def read(self, start: int, stop: int) -> Values:
        return self.take(np.arange(start, stop))

    def scan(self) -> Iterator[Values]:
        yield self.read(0, self.layout.rows)

    def take(self, rows: Ints) -> Values:
        found = self._rows[rows]
        edges, which = np.unique(found[:, :2], axis=0, return_inverse=True)
        clips = [Clip(self._camera, load) for load in self._loaders(edges.tolist())]
        frames = map(Frame, map(clips.__getitem__, which.ravel().tolist()), found[:, 2].tolist())
        return as_array(frames, self._camera)

    @cached_property
    def _rows(self) -> Ints:
        rows = super().read(0, self.layout.rows)
        starts, stops, _ = rows.T
        if rows.min() < 0 or (stops <= starts).any() or stops.max() > self._clips.layout.rows:
            problem = "has frames that point outside the camera's bytes"
            raise DamagedStoreError(self._backend.location, self.layout.path, problem)
        return rows

    def _loaders(self, edges: list[list[int]]) -> Iterator[Callable[[], bytes]]:
        """What fetches each of these ascending clips."""
        spans: list[list[list[int]]] = []
        for start, stop in edges:
            if spans and spans[-1][-1][1] == start and stop - spans[-1][0][0] <= _SPAN_BYTES:
                spans[-1].append([start, stop])
            else:
                spans.append([[start, stop]])
        for span in spans:
            for start, stop in span:
                yield partial(_clip_in, self._clips, span[0][0], span[-1][1], start, stop)


_read_span = lru_cache(_SPANS_KEPT)(StoredArray.read)


def _clip_in(clips: StoredArray, low: int, high: int, start: int, stop: int) -> bytes:
    return _read_span(clips, low, high)[start - low : stop - low].tobytes()


class ClipWriter:
    """Appends the clips of frames to an array of bytes. One that comes again soon is shared."""

    def __init__(self, append: Callable[[Values], None]) -> None:
        self.size = 0
        self._append = append
        self._edges: dict[bytes, tuple[int, int]] = {}

    def rows_of(self, frames: Values) -> Ints:
        return np.array([(*self._add(frame.clip), frame.packet) for frame in frames], np.int64)

    def _add(self, clip: Clip) -> tuple[int, int]:
        if clip.digest not in self._edges:
            if len(self._edges) == _CLIPS_REMEMBERED:
                del self._edges[next(iter(self._edges))]
            data = clip.load()
            self._append(np.frombuffer(data, np.uint8))
            self._edges[clip.digest] = self.size, self.size + len(data)
            self.size += len(data)
        return self._edges[clip.digest]
