"""Zarr arrays whose chunks are picture files, as the codecs of `imagecodecs` write them.

The chunks are read here, and no codec is registered with Zarr. A log only picks a decoder from a
fixed list, and none of its settings reach that decoder.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rollstore.cameras.frames import FrameError, camera_for
from rollstore.cameras.pictures import picture_camera
from rollstore.episode import Values
from rollstore.logs.arrays import Computed
from rollstore.logs.cameras import picture_rows
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import Opaque, Tree, refusing

FORMATS = {f"imagecodecs_{name}": name for name in ("jpeg", "png", "jpeg2k", "jpegxl", "webp")}


class Pictures(NamedTuple):
    """An array of images whose every chunk is one file, of one image or several."""

    codec: str
    shape: tuple[int, ...]
    chunk: tuple[int, ...]
    dtype: np.dtype[Any]
    key: str  # A chunk's, with a place for its number.

    @classmethod
    def of(cls, metadata: dict[str, Any]) -> "Pictures | None":
        if metadata["zarr_format"] == 2:
            codecs = [*(metadata.get("filters") or []), metadata.get("compressor") or {}]
            chunk, dtype = metadata["chunks"], metadata["dtype"]
            start, separator = [], metadata.get("dimension_separator") or "."
        else:
            codecs, dtype = metadata["codecs"], metadata["data_type"]
            chunk = metadata["chunk_grid"]["configuration"].get("chunk_shape", ())
            encoding = metadata["chunk_key_encoding"]
            start = [] if encoding["name"] == "v2" else ["c"]
            separator = encoding.get("configuration", {}).get("separator", "/" if start else ".")
        codec, shape = codecs[0].get("id") or codecs[0].get("name"), tuple(metadata["shape"])
        fits = len(shape) in (3, 4) and tuple(chunk[1:]) == shape[1:] and separator in (".", "/")
        if not (fits and len(codecs) == 1 and codec in FORMATS and metadata.get("order") != "F"):
            return None
        key = separator.join([*start, "{}", *"0" * (len(shape) - 1)])
        return cls(codec, shape, tuple(chunk), np.dtype(dtype), key)

    def array(self, where: str, read: Callable[[str], bytes], allowance: Allowance) -> Tree:
        """A camera of the files as they are, or their pixels. `read` gives b"" for no chunk."""
        if not allowance.cameras:
            return Opaque(f"pictures in the codec '{self.codec}', which need cameras.read = true")
        subject = f"Its array '{where}'"

        def files(start: int, stop: int) -> Values:
            with refusing(subject, Exception):
                return np.fromiter((read(self.key.format(i)) for i in range(start, stop)), object)

        try:
            camera_for(*self.shape[1:3])
        except FrameError as error:
            return Opaque(str(error))
        try:
            camera = picture_camera(files(0, 1)[0])
            if self.chunk == (1, *camera.shape) and self.dtype == camera.dtype:
                return picture_rows(Computed(self.shape[:1], np.dtype(object), files), camera)
        except FrameError:
            pass
        try:
            import imagecodecs
        except ImportError:
            return Opaque(
                f"pictures in the codec '{self.codec}', which needs the extra \"imagecodecs\""
            )
        decode = getattr(imagecodecs, f"{FORMATS[self.codec]}_decode")
        allowance.check_size(int(np.prod(self.chunk, dtype=object)) * self.dtype.itemsize)

        def rows(start: int, stop: int) -> Values:
            size = self.chunk[0]
            first, last = start // size, -(-stop // size)
            pixels = np.empty((last - first, *self.chunk), self.dtype)
            with refusing(subject, Exception):  # A file of another size does not fit `out`.
                for out, file in zip(pixels, files(first, last), strict=True):
                    if not file:
                        raise ValueError("a chunk is missing")
                    decode(file, out=out.squeeze())
            return pixels.reshape(-1, *self.shape[1:])[start - first * size : stop - first * size]

        return Computed(self.shape, self.dtype, rows)
